"""Driver analysis: which columns of a table, or which series, carry information on an outcome that no other does."""
