"""The catalog as tables beside those of a PostgreSQL store, which all servers share."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar
from weakref import finalize

from psycopg import errors
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError, NoResultFound
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from hropedb import forking
from hropedb.catalog import tables
from hropedb.catalog.forks import blocking_fork
from hropedb.errors import UnavailableError
from hropedb.storage.postgres import connection as driver
from hropedb.storage.postgres import schema
from hropedb.storage.postgres.pool import Server
from hropedb_migrations import CATALOG

T = TypeVar("T")

_POOL_SIZE = 4
_DAMAGE = (errors.UndefinedTable, errors.DataCorrupted, errors.IndexCorrupted)
_TABLES = [CATALOG.version_table, *(table.name for table in (tables.progress, *tables.CONTENTS))]
_DROP = f"""
DROP VIEW IF EXISTS hropedb_snapshots, hropedb_parents, hropedb_refs;
DROP TABLE IF EXISTS {", ".join(_TABLES)}"""


class PostgresTables:
    def __init__(self, server: object) -> None:
        assert isinstance(server, Server)
        self._server = server
        self._is_upgraded = False
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            paramstyle="format",
            pool_size=_POOL_SIZE,
            max_overflow=0,
            pool_timeout=self._server.timeout_seconds,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        finalize(self, self._engine.dispose)

    def _connect(self) -> driver.Connection:
        connection = self._server.connect()
        connection.autocommit = False
        return connection

    def run(self, work: Callable[[Connection], T], write: bool) -> T:
        with blocking_fork(), self._server.translating():
            if not self._is_upgraded:
                schema.upgrade(self._server, CATALOG)
                self._is_upgraded = True
            try:
                return self._transact(work, write)
            except (NoResultFound, DBAPIError) as error:
                if isinstance(error, DBAPIError) and not isinstance(error.orig, _DAMAGE):
                    raise
            schema.upgrade(self._server, CATALOG, first=_DROP)
            return self._transact(work, write)

    def _transact(self, work: Callable[[Connection], T], write: bool) -> T:
        level = "READ COMMITTED" if write else "REPEATABLE READ"
        try:
            with self._engine.begin() as connection:
                link = connection.connection.driver_connection
                assert isinstance(link, driver.Connection)
                link.start_transaction(level)
                with link.without_timeouts() if write else nullcontext():  # a rebuild is long
                    return work(connection)
        except PoolTimeoutError:
            raise UnavailableError(f"the catalog at {self._server.name} is busy") from None

    def compact(self, compact: Callable[[], None], catch_up: Callable[[], None]) -> None:
        """Rebuilds the catalog first, since the backend rewrites its tables with the store's."""
        self.run(lambda c: c.execute(tables.progress.update().values(store=None)), write=True)
        catch_up()
        compact()

    def close(self) -> None:
        self._engine.dispose()
