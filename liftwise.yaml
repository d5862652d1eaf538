# The demo shop. Its data is simulated: `liftwise demo` writes it.
warehouse: duckdb:///warehouse/shop.duckdb  # any SQLAlchemy URL, or ${WAREHOUSE_URL}
timezone: UTC
defaults:
  exclude: {bots: users.is_bot}
