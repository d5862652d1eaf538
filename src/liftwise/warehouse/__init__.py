"""Turns a plan into SQLAlchemy Core statements and runs them."""
