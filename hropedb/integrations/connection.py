"""How every adapter takes its store: a folder, a URL, or an open database of either interface."""

import os
from typing import Self, TypeAlias

import hropedb
from hropedb import aio
from hropedb.aio.worker import Worker
from hropedb.storage.paths import user_path

Location: TypeAlias = str | os.PathLike[str] | hropedb.Database | aio.Database


def is_open(store: Location) -> bool:
    """Whether it is a database, which its owner closes, and not the place of one."""
    return isinstance(store, hropedb.Database | aio.Database)


def settled(store: Location, token: str | None) -> str | hropedb.Database:
    """A blocking database, a URL, or a folder's path that no change of directory can affect."""
    if isinstance(store, hropedb.Database | aio.Database):
        if token:
            raise TypeError("a Database is connected already: give `token` to hropedb.connect")
        return store.sync if isinstance(store, aio.Database) else store
    if not isinstance(store, str | os.PathLike) or not (where := os.fspath(store)):
        raise hropedb.InvalidInputError(f"expected a folder, a URL or a database, not {store!r}")
    return where if "://" in where else str(user_path(where).absolute())


def database(store: Location, token: str | None, timeout: float = 60.0) -> hropedb.Database:
    """It connects on first use, so that making an adapter never blocks an event loop."""
    found = settled(store, token)
    if isinstance(found, hropedb.Database):
        return found
    return aio.connect(found, token=token, timeout=timeout).sync


class Adapter:
    """The connection of a framework's object. `with` and `async with` close it."""

    def _connect(self, store: Location, token: str | None) -> None:
        self._db, self._owns_db = database(store, token), not is_open(store)
        self._worker = Worker()

    def close(self) -> None:
        """Closes a store that this object opened. A database that was given stays open."""
        if self._owns_db:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._worker.finish(self.close)
