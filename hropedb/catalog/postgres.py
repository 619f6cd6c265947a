"""The catalog as tables beside those of a PostgreSQL store, which all servers share."""

from collections.abc import Callable
from typing import TypeVar
from weakref import finalize

from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from hropedb import forking
from hropedb.catalog import tables
from hropedb.errors import UnavailableError
from hropedb.migrations import CATALOG
from hropedb.storage.postgres import connections, schema

T = TypeVar("T")

_POOL_SIZE = 4


class PostgresTables:
    def __init__(self, url: str) -> None:
        self._server = connections.Server(url)
        self._is_upgraded = False
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_size=_POOL_SIZE,
            max_overflow=0,
            pool_timeout=connections.WAIT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        finalize(self, self._engine.dispose)

    def _connect(self) -> connections.Connection:
        connection = self._server.connect()
        connection.autocommit = False
        connection.prepare_threshold = None  # the best plan depends on the values
        return connection

    def run(self, work: Callable[[Connection], T], write: bool) -> T:
        level = "READ COMMITTED" if write else "REPEATABLE READ"
        try:
            with self._server.translating():
                if not self._is_upgraded:
                    schema.upgrade(self._server, CATALOG)
                    self._is_upgraded = True
                with self._engine.connect() as connection:
                    with connection.execution_options(isolation_level=level).begin():
                        return work(connection)
        except PoolTimeoutError:
            raise UnavailableError(f"the catalog at {self._server.name} is busy") from None

    def replace_after(self, compact: Callable[[], None], catch_up: Callable[[], None]) -> None:
        """The backend rewrites these tables with its own, so they are rebuilt first."""
        self.run(lambda c: c.execute(tables.progress.update().values(store=None)), write=True)
        catch_up()
        compact()

    def close(self) -> None:
        self._engine.dispose()
