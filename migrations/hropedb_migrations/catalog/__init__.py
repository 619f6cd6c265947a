"""The catalog, in SQLite and in PostgreSQL."""
