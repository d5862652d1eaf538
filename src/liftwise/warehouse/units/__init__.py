"""Building the unit table: one row for each unit, with its arm, attributes and metrics."""
