"""Runs and digests in a database: SQLite by default, PostgreSQL for a team."""
