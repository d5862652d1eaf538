"""Reading the unit table: as moments, quantiles, daily totals or rows."""
