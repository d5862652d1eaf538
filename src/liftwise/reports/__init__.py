"""Results as pages, terminal tables and files. Nothing here computes statistics."""
