"""`Evidence` (small aggregates) and `Result` (effects, checks, verdict): frozen and serialisable."""
