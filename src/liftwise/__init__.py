"""A/B and cohort analysis, from a YAML experiment to an HTML readout."""
