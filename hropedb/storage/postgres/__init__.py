"""The backend for many machines: one PostgreSQL schema, behind any number of stateless servers.

A read is a REPEATABLE READ transaction. A write is READ COMMITTED, under the row locks of `locks`.
"""

from hropedb.errors import UnavailableError

try:
    import psycopg  # noqa: F401
except ImportError:
    raise UnavailableError(
        "a PostgreSQL store needs psycopg: install hropedb's postgresql extra"
    ) from None

from hropedb.storage.postgres.backend import PostgresBackend

__all__ = ["PostgresBackend"]
