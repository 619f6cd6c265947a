"""The catalog as a SQLite file, which anyone may delete at any time.

Each transaction opens the file afresh under a lock file of its own, and keeps a rollback journal.
So between transactions there is one file, and nothing that a `fork()` could inherit.
"""

import fcntl
import os
import shutil
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from io import FileIO
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar
from weakref import finalize

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError, MultipleResultsFound, NoResultFound

from hropedb.catalog.forks import blocking_fork
from hropedb.errors import UnavailableError
from hropedb.storage.paths import copy_owner, is_writable, open_or_create
from hropedb_migrations import CATALOG

T = TypeVar("T")

_BUSY_SECONDS = 60  # for other programs that read the views
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
)
# SQLite has no checksums, and lets any column hold any type.
_MALFORMED_ROW_ERRORS = (
    NoResultFound,
    MultipleResultsFound,
    UnicodeDecodeError,
    TypeError,
    AttributeError,
    struct.error,
)


class _UnusableError(Exception):
    """The file is missing, damaged, or at another revision."""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        if not all(is_writable(p) or not p.exists() for p in (path.parent, path)):
            path = self._private_copy(path)
        self._path, self._lock_path = path, path.with_suffix(".lock")
        self._engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=NullPool, hide_parameters=True
        )

    def _private_copy(self, path: Path) -> Path:
        """A search may have to write, so a read-only store's catalog is a temporary copy."""
        try:
            folder, owner = Path(mkdtemp(prefix="hropedb-")), os.getpid()
        except OSError as error:
            raise UnavailableError(
                f"a read-only store is searched in a temporary folder: {error}"
            ) from None
        finalize(self, _remove, folder, owner)
        # If there is none to copy, or the copy fails, it is built from the store.
        with suppress(OSError), blocking_fork(), FileIO(path.with_suffix(".lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            if not path.with_name(f"{path.name}-journal").exists():
                shutil.copyfile(path, folder / "partial").rename(folder / path.name)
        return folder / path.name

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            connection.executescript(
                "PRAGMA page_size = 1024; PRAGMA cache_size = -16384;"
                "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        try:
            with blocking_fork(), FileIO(self._lock_path, opener=open_or_create) as lock:
                fcntl.flock(lock, mode)
                yield
        except OSError as error:
            raise UnavailableError(f"the catalog at {self._path}: {error.strerror}") from None

    @contextmanager
    def _classifying_errors(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED_ROW_ERRORS as error:
            raise _UnusableError(error) from None
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                raise _UnusableError(cause) from None
            raise UnavailableError(f"the catalog at {self._path}: {cause}") from None

    def _transact(self, work: Callable[[Connection], T], migrate: bool = False) -> T:
        with self._classifying_errors(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            if migrate and _is_older(connection):
                CATALOG.upgrade(connection)
                copy_owner(self._path, self._path.parent.stat())
            if _revision(connection) != CATALOG.newest:
                raise _UnusableError("it is of another revision")
            return work(connection)

    def run(self, work: Callable[[Connection], T], write: bool) -> T:
        with self._locked(fcntl.LOCK_EX if write else fcntl.LOCK_SH):
            try:
                return self._transact(work)
            except _UnusableError:
                pass
        with self._locked(fcntl.LOCK_EX):
            try:
                return self._transact(work, migrate=True)  # or another has mended it
            except _UnusableError:
                for path in self._path.parent.glob(f"{self._path.name}*"):
                    path.unlink(missing_ok=True)
            try:
                return self._transact(work, migrate=True)
            except _UnusableError as error:
                raise UnavailableError(f"the catalog at {self._path}: {error}") from None

    def compact(self, compact: Callable[[], None], catch_up: Callable[[], None]) -> None:
        with self._locked(fcntl.LOCK_EX):
            compact()
        catch_up()
        with self._locked(fcntl.LOCK_EX):
            try:
                with closing(self._connect()) as connection:
                    connection.execute("VACUUM")
            except sqlite3.Error as error:
                raise UnavailableError(f"the catalog at {self._path}: {error}") from None

    def close(self) -> None:
        """Nothing is open between transactions."""


def _remove(folder: Path, owner: int) -> None:
    if owner == os.getpid():  # and not a child of fork()
        shutil.rmtree(folder, ignore_errors=True)


def _revision(connection: Connection) -> str | None:
    query = f"SELECT version_num FROM {CATALOG.version_table}"
    return connection.exec_driver_sql(query).scalar()


def _is_older(connection: Connection) -> bool:
    if not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        return True
    return _revision(connection) in [f"{n:04}" for n in range(1, int(CATALOG.newest))]
