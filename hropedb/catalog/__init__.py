"""An index of snapshots, parents and refs in SQL, for search. It is derived from the log."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from sqlalchemy import Connection

from hropedb.catalog.follower import Follower, Progress
from hropedb.catalog.search import Found, Search, UnlistedPrefixError, list_prefix
from hropedb.catalog.sqlite import SqliteFile
from hropedb.storage.backend import Backend

__all__ = ["Catalog", "Search"]

T = TypeVar("T")


class _Database(Protocol):
    def run(self, work: Callable[[Connection], T], write: bool) -> T:
        """One transaction, on tables of the newest revision. `work` may run again."""

    def compact(self, compact: Callable[[], None], catch_up: Callable[[], None]) -> None:
        """Compacts the store and rebuilds the catalog, in the order that this database needs."""

    def close(self) -> None: ...


def _open(location: object) -> _Database:
    if isinstance(location, Path):
        return SqliteFile(location)
    from hropedb.catalog.postgres import PostgresTables

    return PostgresTables(location)


class Catalog:
    """Thread-safe, and shared between processes. No commit ever waits for it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._database = _open(backend.catalog_location)

    def _last_position(self) -> int:
        return self._backend.read(lambda reader: reader.last_position())

    def _target(self) -> int:
        """A log position that covers every write that returned before this call."""
        self._backend.settle_log()
        return self._last_position()

    def _follow_to(self, target: int) -> int:
        """Returns the target, which is lower if the log has been replaced by a shorter one."""

        def step(connection: Connection) -> bool:
            return Follower(self._backend, connection).step(target)

        while not self._database.run(step, write=True):
            target = min(target, self._last_position())
        return target

    def _when_current(self, work: Callable[[Connection], T]) -> T:
        target = self._target()

        def attempt(connection: Connection) -> list[T]:
            progress = Progress.load(connection)
            is_current = progress.reaches(target) and self._backend.read(progress.follows_from)
            return [work(connection)] if is_current else []

        while not (done := self._database.run(attempt, write=False)):
            target = self._follow_to(target)
        return done[0]

    def catch_up(self) -> None:
        self._follow_to(self._target())

    def search(self, search: Search) -> Found:
        """Pairs of a document and the first 32 digits of an id, and the next page's cursor."""
        while True:
            try:
                return self._when_current(search.run)
            except UnlistedPrefixError as error:
                self._database.run(partial(_list_prefix, prefix=error.args[0]), write=True)

    def compact(self, compact: Callable[[], None]) -> None:
        """Runs the backend's `compact`, and leaves no deleted row in the catalog either."""
        self._database.compact(compact, self.catch_up)

    def close(self) -> None:
        self._database.close()


def _list_prefix(connection: Connection, prefix: str) -> None:
    Progress.load(connection, lock=True)
    list_prefix(connection, prefix)
