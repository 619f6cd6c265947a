"""Connections to one database: made on demand, pooled, and never shared with a child of fork()."""

import math
import os
import select
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from weakref import WeakSet, finalize

import psycopg
from psycopg import errors, sql
from psycopg.pq import TransactionStatus

from hropedb import forking
from hropedb.errors import CorruptionError, HropeError, InvalidInputError, UnavailableError
from hropedb.storage.postgres import location
from hropedb.storage.postgres.connection import Connection

POOL_SIZE = 16

_OPEN = TransactionStatus.INTRANS, TransactionStatus.INERROR
_MAX_TIMEOUT_SECONDS = 2_000_000  # PostgreSQL and poll() count milliseconds in 31 bits

# A host that vanishes or freezes must not keep its locks.
_KEEPALIVES = {"keepalives_idle": "30", "keepalives_interval": "10", "keepalives_count": "3"}
_SETTINGS = {"jit": "off", "idle_in_transaction_session_timeout": "10min"}

# Every statement of the store's is a look-up by index, so one plan fits it at any size.
_PLANNER_SETTINGS = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
}


class Server:
    """Makes connections to one store, and translates their errors."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        if not isinstance(timeout_seconds, int | float) or not timeout_seconds > 0:
            raise InvalidInputError(
                f"timeout must be a number of seconds above 0, not {timeout_seconds!r}"
            )
        self.timeout_seconds = min(timeout_seconds, _MAX_TIMEOUT_SECONDS)
        self._location = location.parse(url)
        self.name = self._location.name
        self._schema: str | None = None
        self._open: WeakSet[Connection] = WeakSet()
        forking.watch(self)

    def connect(self, extra_settings: Mapping[str, str] = {}) -> Connection:
        """A connection in autocommit mode, whose search path is the store's schema alone."""
        parameters = {
            "connect_timeout": math.ceil(min(self.timeout_seconds, 10)),
            "fallback_application_name": "hropedb",
            **_KEEPALIVES,
            **self._location.parameters,
            "client_encoding": "UTF8",
        }
        connection = Connection.connect(**parameters, autocommit=True, prepare_threshold=None)
        connection.timeout_seconds = self.timeout_seconds
        self._open.add(connection)
        try:
            self._schema = self._schema or self._location.find_schema(connection)
            settings = {"search_path": sql.Identifier(self._schema).as_string(), **_SETTINGS}
            if not (is_pooled := connection.is_behind_pooler()):
                settings |= {f"tcp_{name}": value for name, value in _KEEPALIVES.items()}
            connection.configure({**settings, **extra_settings}, is_local=is_pooled)
        except BaseException:
            connection.close()
            raise
        return connection

    def reset_after_fork(self) -> None:
        """Closes the inherited sockets without sending on them, so the parent's sessions go on."""
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            for connection in self._open:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                    connection.close()

    def translate(self, error: psycopg.Error, consequence: str = "") -> HropeError:
        """Leaves out the server's details, which may quote a row."""
        reason = error.diag.message_primary or str(error).partition("\n")[0]
        is_damage = isinstance(error, errors.DataCorrupted | errors.IndexCorrupted)
        kind = CorruptionError if is_damage else UnavailableError
        return kind(f"the store at {self.name}: {' '.join(reason.split())}{consequence}")

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turns psycopg's errors into hropedb's, also when SQLAlchemy has wrapped them."""
        try:
            yield
        except Exception as error:
            if isinstance(cause := getattr(error, "orig", error), psycopg.Error):
                raise self.translate(cause) from None
            raise


def _close_all(connections: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _roll_back(connection: Connection) -> None:
    """psycopg's own `rollback` may drop the prepared statements."""
    link = connection.pgconn
    link.send_query(b"ROLLBACK")
    while True:
        while link.is_busy():
            connection.wait_for_socket(select.POLLIN)
        if link.get_result() is None:
            return


class Pool:
    """Has no thread of its own, so a failure to connect reaches the caller at once, by name."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._idle: list[Connection] = []
        self._is_closed = False
        self.reset_after_fork()
        forking.watch(self)
        finalize(self, _close_all, self._idle)

    def reset_after_fork(self) -> None:
        self._free: SimpleQueue[None] = SimpleQueue()  # a semaphore, at a tenth of the cost
        for _ in range(POOL_SIZE):
            self._free.put(None)
        self._inherited = self._idle[:]  # kept until the server has let go of them
        self._idle.clear()

    def _take(self) -> Connection:
        if self._is_closed:
            raise UnavailableError(f"the connection to {self._server.name} is closed")
        try:
            return self._idle.pop()
        except IndexError:
            pass
        # A wait for a lock ends first, with an error that says so and leaves the connection open.
        lock_timeout = f"{math.ceil(900 * self._server.timeout_seconds)}ms"
        with self._server.translating():
            return self._server.connect({**_PLANNER_SETTINGS, "lock_timeout": lock_timeout})

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Whatever transaction the block leaves open is rolled back."""
        free = self._free
        try:
            free.get(timeout=self._server.timeout_seconds)
        except Empty:
            busy = f"all {POOL_SIZE} connections to {self._server.name} are busy"
            raise UnavailableError(busy) from None
        try:
            connection = self._take()
            try:
                yield connection
            finally:
                self._put_back(connection)
        finally:
            free.put(None)

    def _put_back(self, connection: Connection) -> None:
        link = connection.pgconn
        if link.transaction_status in _OPEN and not link.pipeline_status:
            with suppress(psycopg.Error):
                _roll_back(connection)
        if link.transaction_status == TransactionStatus.IDLE and not link.pipeline_status:
            self._idle.append(connection)
            if not self._is_closed:
                return
        connection.close()
        _close_all(self._idle)  # what broke one has most likely broken them all

    def close(self) -> None:
        self._is_closed = True
        _close_all(self._idle)
