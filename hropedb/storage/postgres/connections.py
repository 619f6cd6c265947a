"""Connections to one database: made on demand, pooled, and never shared with a child of fork()."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias
from weakref import WeakSet, finalize

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from hropedb import forking
from hropedb.errors import CorruptionError, HropeError, InvalidInputError, UnavailableError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

POOL_SIZE = 16
WAIT_SECONDS = 60

_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "hropedb",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}

# A host that vanishes or freezes must not keep its locks, and a write that returns is on disk.
_SETTINGS = """
SET jit = off;
SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
SET idle_in_transaction_session_timeout = '10min';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""

# Every statement of the store's is a look-up by index, so one plan fits it at any size.
_POOL_SETTINGS = f"""
SET lock_timeout = '{WAIT_SECONDS}s';
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off
"""


def _parse(url: str) -> dict[str, Any]:
    """A malformed URL is never quoted, since any part of it may be the password."""
    with suppress(psycopg.Error, ValueError):
        parts = conninfo_to_dict(url)
        has_stray_at = re.match(r"\w+://[^@/]*[@/][^?]*@", url)
        if not has_stray_at and re.fullmatch(r"[0-9,]*", str(parts.get("port", ""))):
            return parts
    raise InvalidInputError(
        "the PostgreSQL URL is malformed. The form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        "?OPTION=VALUE, with any of @ / ? % in a part written as %40 %2F %3F %25"
    )


class Server:
    """Makes connections to one database, and translates its errors."""

    def __init__(self, url: str) -> None:
        self._parts = {**_DEFAULTS, **_parse(url), "client_encoding": "UTF8"}
        host, port, database = (self._parts.get(part) for part in ("host", "port", "dbname"))
        self.name = f"postgresql://{host or ''}{f':{port}' if port else ''}/{database or ''}"
        self._open: WeakSet[Connection] = WeakSet()
        forking.watch(self)

    def connect(self) -> Connection:
        connection = psycopg.connect(**self._parts, autocommit=True, prepare_threshold=None)
        self._open.add(connection)
        try:
            connection.execute(_SETTINGS)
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
        self._free = threading.Semaphore(POOL_SIZE)
        self._inherited = self._idle[:]  # kept until the server has let go of them
        self._idle.clear()

    def _take(self) -> Connection:
        if self._is_closed:
            raise UnavailableError(f"the connection to {self._server.name} is closed")
        with suppress(IndexError):
            return self._idle.pop()
        with self._server.translating():
            connection = self._server.connect()
            connection.execute(_POOL_SETTINGS)
        return connection

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Whatever transaction the block leaves open is rolled back."""
        free = self._free
        if not free.acquire(timeout=WAIT_SECONDS):
            raise UnavailableError(f"all {POOL_SIZE} connections to {self._server.name} are busy")
        try:
            connection = self._take()
            try:
                yield connection
            finally:
                self._put_back(connection)
        finally:
            free.release()

    def _put_back(self, connection: Connection) -> None:
        link = connection.pgconn
        is_open = link.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
        if is_open and not link.pipeline_status:
            with suppress(psycopg.Error):
                link.exec_(b"ROLLBACK")  # psycopg's own may drop the prepared statements
        if link.transaction_status == TransactionStatus.IDLE and not link.pipeline_status:
            self._idle.append(connection)
            if not self._is_closed:
                return
        connection.close()
        _close_all(self._idle)  # what broke one has most likely broken them all

    def close(self) -> None:
        self._is_closed = True
        _close_all(self._idle)
