"""The tables that a PostgreSQL store gains with a bucket."""
