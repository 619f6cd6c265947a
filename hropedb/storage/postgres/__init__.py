"""The backend for many machines: one PostgreSQL schema, behind any number of stateless servers.

A read is a REPEATABLE READ transaction. A write is READ COMMITTED, under the row locks of `locks`.
"""

from hropedb.extras import needs_extra

with needs_extra("postgresql"):
    import psycopg  # noqa: F401

from hropedb.storage.postgres.backend import PostgresBackend

__all__ = ["PostgresBackend"]
