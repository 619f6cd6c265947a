"""The calls of the file system that read."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.config import apply_config

import hropedb
from hropedb.integrations.connection import Location, database, is_open, settled
from hropedb.integrations.fsspec.errors import as_os_errors, os_error
from hropedb.integrations.fsspec.files import read_range
from hropedb.integrations.fsspec.listing import (
    Info,
    directory_info,
    entries,
    file_info,
    tree_entries,
)
from hropedb.integrations.fsspec.options import VERSION, WRITE, check, only
from hropedb.integrations.fsspec.trees import TreeFile, enclosing_tree

_NO_SUCH_NAME = (hropedb.InvalidInputError, hropedb.LimitError)


class _Located(type(AbstractFileSystem)):  # type: ignore[misc]
    """Settles which store is meant before fsspec caches an instance or pickles its arguments."""

    def __call__(cls, store: Any = None, **options: Any) -> Any:
        options = apply_config(cls, options)
        configured = options.pop("store", None)
        store = store or configured or os.environ.get("HROPEDB_STORE")
        if not store:
            raise hropedb.InvalidInputError("give `store`, a folder or URL, or set HROPEDB_STORE")
        return super().__call__(store=settled(store, options.get("token")), **options)


class ReadingFileSystem(AbstractFileSystem, metaclass=_Located):  # type: ignore[misc]
    """The connection, the choice of a version, and every call that only reads."""

    def __init__(
        self,
        store: Location,
        *,
        at: str = "main",
        as_of: datetime | None = None,
        branch: str | None = None,
        token: str | None = None,
        timeout: float = 60.0,
        **options: Any,
    ) -> None:
        check(options, (*VERSION, *WRITE, "token", "timeout"))
        if branch and at not in ("main", branch):
            raise TypeError("give `at` or `branch`, not both")
        super().__init__(**options)
        self._store, self._token, self._timeout = store, token, timeout
        self._at, self._as_of, self._branch = branch or at, as_of, branch or "main"
        self._write_defaults = only(options, WRITE)

    @cached_property
    def db(self) -> hropedb.Database:
        """The connection, made on first use."""
        token = None if is_open(self._store) else self._token or os.environ.get("HROPEDB_TOKEN")
        return database(self._store, token, self._timeout)

    def close(self) -> None:
        """Lets go of the store until the next call. A `Database` that was given stays open."""
        db = self.__dict__.pop("db", None)
        if db is not None and not is_open(self._store):
            db.close()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def _version(self, options: dict[str, Any]) -> dict[str, Any]:
        """The version that a read with these options means."""
        check(options, VERSION)
        at, as_of, branch = map(options.get, VERSION)
        if branch and at not in (None, branch):
            raise TypeError("give `at` or `branch`, not both")
        if at is None and branch is None:
            return {"at": self._at, "as_of": as_of or self._as_of}
        return {"at": at or branch, "as_of": as_of}

    def _on_version(self, method: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """Runs fsspec's own method on a view, since it drops options between its steps."""
        view = self
        if version := only(options, VERSION):
            view = type(self)(self.db, skip_instance_cache=True, **self._version(version))
        others = {name: value for name, value in options.items() if name not in VERSION}
        return getattr(AbstractFileSystem, method)(view, *args, **others)

    def _snapshot(self, path: str, options: dict[str, Any]) -> hropedb.Snapshot | TreeFile:
        """A document comes before a tree's file of the same name."""
        path, version = self._strip_protocol(path), self._version(options)
        try:
            with as_os_errors():
                snapshot = self.db.checkout(path, **version)
        except (FileNotFoundError, *_NO_SUCH_NAME):
            place = enclosing_tree(self.db, path, version, above=True)
            if place and (file := place.file()):
                return file
            if not path or (place and next(place.below(1), None)):
                raise os_error(errno.EISDIR, path) from None
            if next(self._documents(path, 1, options), None):
                raise os_error(errno.EISDIR, path) from None
            raise
        if snapshot.is_tree:
            raise os_error(errno.EISDIR, path)
        return snapshot

    def _heads(self, options: dict[str, Any]) -> Callable[..., Iterator[hropedb.Snapshot]]:
        return partial(self.db.heads, **self._version(options))

    def _documents(self, path: str, depth: int | None, options: dict[str, Any]) -> Iterator[Info]:
        with as_os_errors(), suppress(hropedb.LimitError):  # too long a name to have children
            yield from entries(self._heads(options), path, depth)

    def _entries(self, path: str, depth: int | None, options: dict[str, Any]) -> Iterator[Info]:
        yield from self._documents(path, depth, options)
        if place := enclosing_tree(self.db, path, self._version(options)):
            with as_os_errors():
                yield from tree_entries(place, depth)

    def info(self, path: str, **options: Any) -> Info:
        try:
            return file_info(self._snapshot(path, options))
        except IsADirectoryError:
            return directory_info(self._strip_protocol(path))

    def _type(self, path: str, options: dict[str, Any]) -> str | None:
        """Unlike fsspec's own tests, it never takes an unreachable store for a missing file."""
        try:
            return str(self.info(path, **options)["type"])
        except (FileNotFoundError, *_NO_SUCH_NAME):
            return None

    def exists(self, path: str, **options: Any) -> bool:
        return self._type(path, options) is not None

    def isfile(self, path: str, **options: Any) -> bool:
        return self._type(path, options) == "file"

    def isdir(self, path: str, **options: Any) -> bool:
        return self._type(path, options) == "directory"

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        path = self._strip_protocol(path)
        found = list(self._entries(path, 1, options))
        if path and not found:
            found = [info for info in [self.info(path, **options)] if info["type"] == "file"]
        return found if detail else [info["name"] for info in found]

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> list[str] | dict[str, Info]:
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        path = self._strip_protocol(path)
        listed = list(self._entries(path, maxdepth, options))
        with suppress(FileNotFoundError):
            listed += [self.info(path, **options)] if path else []
        found = {info["name"]: info for info in listed if withdirs and info["type"] != "file"}
        found |= {info["name"]: info for info in listed if info["type"] == "file"}
        return dict(sorted(found.items())) if detail else sorted(found)

    def expand_path(self, *args: Any, _is_rooted: bool = False, **options: Any) -> list[str]:
        """fsspec copies a name into a directory properly only if there is a slash before it."""
        paths = self._on_version("expand_path", args, options)
        return ["/" * _is_rooted + path for path in paths]

    def get(self, *args: Any, **options: Any) -> None:
        self._on_version("get", args, options | {"_is_rooted": True})

    def get_file(self, *args: Any, **options: Any) -> None:
        self._on_version("get_file", args, options)

    def du(self, *args: Any, **options: Any) -> Any:
        return self._on_version("du", args, options)

    def lexists(self, path: str, **options: Any) -> bool:
        return self.exists(path, **options)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        return read_range(self._snapshot(path, options), start, end)

    def modified(self, path: str) -> datetime:
        return self._snapshot(path, {}).time

    def ukey(self, path: str) -> str:
        """Equal for equal content of one kind."""
        return self._snapshot(path, {}).fingerprint

    def checksum(self, path: str) -> int:
        return int(self.ukey(path), 16)
