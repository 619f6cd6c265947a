"""Files are documents, and their content is the head of `main`."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, cast

from fsspec import AbstractFileSystem
from fsspec.config import apply_config

import hropedb
from hropedb.integrations.fsspec.changes import (
    WRITE_METHODS,
    Change,
    Changes,
    commit_all,
    kind_to_write,
    stored_kind,
    writing,
)
from hropedb.integrations.fsspec.errors import as_os_errors, os_error
from hropedb.integrations.fsspec.files import ReadFile, WriteFile, read_range
from hropedb.integrations.fsspec.listing import Info, directory_info, entries, file_info
from hropedb.storage.paths import user_path

_CHANGES_PER_COMMIT = 20_000
_NO_SUCH_NAME = (hropedb.InvalidInputError, hropedb.LimitError)


class _Located(type(AbstractFileSystem)):  # type: ignore[misc]
    """Settles which store is meant before fsspec caches an instance or pickles its arguments."""

    def __call__(cls, store: Any = None, **options: Any) -> Any:
        options = apply_config(cls, options)
        configured = options.pop("store", None)
        store = store or configured or os.environ.get("HROPEDB_STORE")
        if not store:
            raise hropedb.InvalidInputError("give `store`, a folder or URL, or set HROPEDB_STORE")
        if not isinstance(store, hropedb.Database) and "://" not in os.fspath(store):
            store = str(user_path(store).absolute())
        return super().__call__(store=store, **options)


class HropeFileSystem(AbstractFileSystem, metaclass=_Located):  # type: ignore[misc]
    """`store` is a folder, a URL or a `Database`. `token` and `timeout` are for a server.

    With `at`, a branch, tag or snapshot id, or `as_of`, a time, it is a read-only view of that
    version. Calls that read take the same two, and calls that write take the SDK's write options.
    """

    protocol = "hropedb"
    transaction_type = Changes

    def __init__(
        self,
        store: str | os.PathLike[str] | hropedb.Database,
        *,
        at: str = "main",
        as_of: datetime | None = None,
        token: str | None = None,
        timeout: float = 60.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._store, self._token, self._timeout = store, token, timeout
        self._at, self._as_of = at, as_of

    @cached_property
    def db(self) -> hropedb.Database:
        """The connection, made on first use."""
        if isinstance(self._store, hropedb.Database):
            return self._store
        token = self._token or os.environ.get("HROPEDB_TOKEN")
        return hropedb.connect(self._store, token=token, timeout=self._timeout)

    def close(self) -> None:
        """Lets go of the store until the next call. A `Database` that was given stays open."""
        db = self.__dict__.pop("db", None)
        if db is not None and db is not self._store:
            db.close()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    # Reading

    def _version(self, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("at") is None and options.get("as_of") is None:
            return {"at": self._at, "as_of": self._as_of}
        return {"at": options.get("at") or self._at, "as_of": options.get("as_of")}

    def _snapshot(self, path: str, options: dict[str, Any]) -> hropedb.Snapshot:
        path = self._strip_protocol(path)
        try:
            with as_os_errors():
                return self.db.checkout(path, **self._version(options))
        except (FileNotFoundError, *_NO_SUCH_NAME):
            if self._is_directory(path, options):
                raise os_error(errno.EISDIR, path) from None
            raise

    def _heads(self, options: dict[str, Any]) -> Callable[..., Iterator[hropedb.Snapshot]]:
        return partial(self.db.heads, **self._version(options))

    def _is_directory(self, path: str, options: dict[str, Any]) -> bool:
        return not path or bool(next(self._entries(path, 1, options), None))

    def _entries(self, path: str, depth: int | None, options: dict[str, Any]) -> Iterator[Info]:
        with as_os_errors(), suppress(hropedb.LimitError):  # too long a name to have children
            yield from entries(self._heads(options), path, depth)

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
            found = [self.info(path, **options)]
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
        return ["/" * _is_rooted + path for path in super().expand_path(*args, **options)]

    def get(self, *args: Any, **options: Any) -> None:
        super().get(*args, _is_rooted=True, **options)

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

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: dict[str, Any] | None = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """A file that is written appears when it is closed, unless an exception closes it."""
        options["_is_compressed"] = compression is not None
        return super().open(path, mode, block_size, cache_options, compression, **options)

    def _open(
        self, path: str, mode: str = "rb", autocommit: bool = True, **options: Any
    ) -> ReadFile | WriteFile:
        if mode == "rb":
            caching = {k: options[k] for k in ("block_size", "cache_type") if options.get(k)}
            snapshot = self._snapshot(path, options)
            return ReadFile(self, snapshot, cache_options=options.get("cache_options"), **caching)
        self._check_writable(path, options)
        if mode not in WRITE_METHODS:
            raise NotImplementedError(f"a file opens in mode r, w, a or x, not {mode!r}")
        is_there = stored_kind(self.db, path)  # so a bad name fails here too, and not at close
        if is_there and mode == "xb":
            raise os_error(errno.EEXIST, path)
        return WriteFile(self, path, mode, autocommit, options, self._open_transaction)

    # Writing

    @property
    def _open_transaction(self) -> Changes | None:
        return cast(Changes, self.transaction) if self._intrans else None

    def _check_writable(self, path: str, options: dict[str, Any]) -> None:
        if self._version(options) != {"at": "main", "as_of": None}:
            raise OSError(errno.EROFS, "a version chosen with `at` or `as_of` is read-only", path)

    def _apply(self, changes: Sequence[Change]) -> None:
        if self._open_transaction:
            self._open_transaction.changes += changes
        elif len(changes) == 1:
            with as_os_errors():
                changes[0](self.db)
        else:
            for start in range(0, len(changes), _CHANGES_PER_COMMIT):
                commit_all(self.db, changes[start : start + _CHANGES_PER_COMMIT])

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **options: Any) -> None:
        path = self._strip_protocol(path)
        self._check_writable(path, options)
        content = value if isinstance(value, bytes) else bytes(memoryview(value))
        file_mode = "xb" if mode == "create" else "wb"
        kind = kind_to_write(self.db, path, options)
        self._apply([writing(path, content, file_mode, kind, options)])

    def touch(self, path: str, truncate: bool = True, **options: Any) -> None:
        with self.open(path, "wb" if truncate else "ab", **options):
            pass

    def _pairs(self, path1: Any, path2: Any, **options: Any) -> list[tuple[hropedb.Snapshot, str]]:
        """What a copy would write where, by fsspec's rules for globs and directories."""
        pairs: list[tuple[hropedb.Snapshot, str]] = []
        super().copy(path1, self._destination(path2), _pairs=pairs, _is_rooted=True, **options)
        return pairs

    def _destination(self, path: Any) -> Any:
        if isinstance(path, list):
            return self._strip_protocol(path)
        return self._strip_protocol(path) + "/" * os.fspath(path).endswith("/")

    def cp_file(self, path1: str, path2: str, _pairs: Any = None, **options: Any) -> None:
        with suppress(IsADirectoryError):
            pair = self._snapshot(path1, options), self._strip_protocol(path2)
            if _pairs is None:
                self._apply([self._copy(*pair, options)])
            else:
                _pairs.append(pair)

    def _copy(self, source: hropedb.Snapshot, path: str, options: dict[str, Any]) -> Change:
        self._check_writable(path, {})
        kind = kind_to_write(self.db, path, options)
        content = source.span() if kind in (None, source.kind) else ReadFile(self, source)
        return writing(path, content, "wb", kind, options)

    def _removal(self, path: str, expect: hropedb.Snapshot | None = None) -> Change:
        self._check_writable(path, {})
        return lambda target: target.delete(path, expect=expect)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **options: Any,
    ) -> None:
        """By reference: no content is read. `at` or `as_of` chooses the version to copy."""
        pairs = self._pairs(
            path1, path2, recursive=recursive, maxdepth=maxdepth, on_error=on_error, **options
        )
        self._apply([self._copy(*pair, options) for pair in pairs])

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """By reference. It fails with `ConflictError` if a source is written meanwhile."""
        if path1 == path2:
            return
        pairs = self._pairs(path1, path2, recursive=recursive, maxdepth=maxdepth, on_error="raise")
        if not pairs and isinstance(path1, str) and self.isdir(path1):
            raise os_error(errno.EISDIR, path1)
        copies = [self._copy(*pair, options) for pair in pairs]
        kept = {path for _, path in pairs}
        left = {source.doc: source for source, _ in pairs if source.doc not in kept}
        self._apply(copies + [self._removal(*item) for item in left.items()])

    def rm_file(self, path: str) -> None:
        self._apply([self._removal(self._snapshot(path, {}).doc)])

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """Deletes whole documents. `Database.restore` undoes it."""
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        removals = []
        for name in paths:
            try:
                removals.append(self._removal(self._snapshot(name, {}).doc))
            except IsADirectoryError:
                if not recursive:
                    raise
        self._apply(removals)

    def rmdir(self, path: str) -> None:
        if next(self._entries(self._strip_protocol(path), 1, {}), None):
            raise os_error(errno.ENOTEMPTY, path)
