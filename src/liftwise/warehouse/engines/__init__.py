"""Connections, and what each SQL engine does differently."""
