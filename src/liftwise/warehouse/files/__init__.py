"""Reading CSV, Parquet, JSON Lines and Excel files as tables with typed columns."""
