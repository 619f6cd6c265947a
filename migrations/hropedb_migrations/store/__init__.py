"""The tables of a store in PostgreSQL."""
