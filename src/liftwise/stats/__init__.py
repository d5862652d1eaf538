"""Statistics: arrays or moments in, frozen records out."""
