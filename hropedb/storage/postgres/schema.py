"""Making and upgrading the tables, and giving their free space back."""

import time
from contextlib import closing

from hropedb.errors import InvalidInputError, NotFoundError, UnavailableError
from hropedb.storage.postgres.connection import Connection
from hropedb.storage.postgres.pool import Server
from hropedb.storage.records import FORMAT_VERSION
from hropedb_migrations import STORE, MigrationSeries

_OLDER_TRANSACTIONS_WAIT_SECONDS = 60
_MIGRATION_LOCK = int.from_bytes(b"hropedb")

TABLES = """
SELECT oid::regclass AS name FROM pg_class WHERE relkind = 'r' AND starts_with(relname, 'hropedb_')
AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'hropedb_store'::regclass)"""
_TABLES_WITH_INDEX = f"""
SELECT name, (
    SELECT quote_ident(relname) FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = name AND indisprimary)
FROM ({TABLES}) tables"""
_OLDER_TRANSACTIONS = """
SELECT FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL
AND age(backend_xmin) >= age(%s::xid)"""


def _only_value(connection: Connection, table: str, column: str) -> object:
    if connection.execute("SELECT to_regclass(%s)", [table]).fetchall() == [(None,)]:
        return None
    row = connection.execute(f"SELECT {column} FROM {table}").fetchone()
    return row and row[0]


def _is_current(server: Server, connection: Connection, series: MigrationSeries) -> bool:
    revision = _only_value(connection, series.version_table, "version_num")
    if isinstance(revision, str) and revision > series.newest:
        raise InvalidInputError(
            f"{server.name} has {series.name} tables of revision {revision}, and this hropedb "
            f"knows those up to {series.newest}: upgrade hropedb"
        )
    return revision == series.newest


def upgrade(server: Server, series: MigrationSeries, first: str = "") -> None:
    """Of the servers that start together, one migrates while the rest wait. `first` is SQL."""
    with closing(server.connect()) as connection:
        with connection.configured_transaction():
            if _is_current(server, connection, series) and not first:
                return
        from sqlalchemy import NullPool, create_engine

        connection.autocommit = False
        engine = create_engine(
            "postgresql+psycopg://", creator=lambda: connection, poolclass=NullPool
        )
        with engine.begin() as transaction:
            connection.start_transaction()
            with connection.without_timeouts():
                connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK}); {first}")
                series.upgrade(transaction)


def open_store(server: Server, connection: Connection, create: bool) -> None:
    """Checks the store's format, and makes or upgrades its tables."""
    with connection.configured_transaction():
        version = _only_value(connection, "hropedb_store", "format")
        if version is None and not create:
            raise NotFoundError(f"there is no store at {server.name}")
        if version not in (None, *range(1, FORMAT_VERSION + 1)):
            raise InvalidInputError(
                f"{server.name} is a store of format {version}, and this hropedb reads formats "
                f"up to {FORMAT_VERSION}: upgrade hropedb"
            )
        is_current = _is_current(server, connection, STORE)
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise InvalidInputError(f"{server.name} has the encoding {encoding}, and must have UTF8")
    if not is_current:
        upgrade(server, STORE)


def rewrite_tables(connection: Connection) -> None:
    """Copies each table without its dead rows.

    CLUSTER does the same as VACUUM FULL, but can run in a transaction, which is the only place
    where `statement_timeout` can be lifted behind a pooler.
    """
    wait_for_older_transactions(connection)
    with connection.configured_transaction():
        [(schema,)] = connection.execute("SELECT quote_ident(current_schema())").fetchall()
        tables = connection.execute(_TABLES_WITH_INDEX).fetchall()
    for table, index in tables:
        if index:
            with connection.configured_transaction(), connection.without_timeouts():
                connection.execute(f"CLUSTER {table} USING {index}; ANALYZE {table}")
        else:  # it has one row
            connection.execute(f"VACUUM (FULL, ANALYZE) {schema}.{table}")


def wait_for_older_transactions(connection: Connection) -> None:
    """A rewrite copies the dead rows that any open transaction can still see."""
    [(now,)] = connection.execute("SELECT pg_current_xact_id()::xid::text").fetchall()
    deadline = time.monotonic() + _OLDER_TRANSACTIONS_WAIT_SECONDS
    while connection.execute(_OLDER_TRANSACTIONS, [now]).rowcount:
        if time.monotonic() > deadline:
            raise UnavailableError("compact needs the database's older transactions to end")
        time.sleep(0.02)
