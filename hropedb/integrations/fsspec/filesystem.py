"""Files are documents, and their content is the head of a branch."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from fsspec.callbacks import DEFAULT_CALLBACK, Callback

import hropedb
from hropedb.integrations.fsspec.changes import (
    WRITE_METHODS,
    Change,
    Changes,
    commit_all,
    committing,
    kind_to_write,
    stored_head,
    tree_to_write,
    writing,
)
from hropedb.integrations.fsspec.errors import as_os_errors, os_error
from hropedb.integrations.fsspec.files import ReadFile, WriteFile
from hropedb.integrations.fsspec.options import COMMIT, VERSION, WRITE, check, only
from hropedb.integrations.fsspec.reading import ReadingFileSystem
from hropedb.integrations.fsspec.trees import TreeFile

_CHANGES_PER_COMMIT = 20_000
_PUT_MODES = {"overwrite": "wb", "append": "ab", "create": "xb"}


class HropeFileSystem(ReadingFileSystem):
    """`store` is a folder, a URL or a `Database`. `token` and `timeout` are for a server.

    It reads and writes `branch`, or `main`. With `at`, a branch, tag or snapshot id, or `as_of`, a
    time, it is a read-only view of that version. Calls take the same three, and calls that write
    also take `kind` and the SDK's write options, whose defaults can be given here. Any other
    option raises `TypeError`.
    """

    protocol = "hropedb"
    transaction_type = Changes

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
        options = self._write_options(path, options)
        if mode not in WRITE_METHODS:
            raise NotImplementedError(f"a file opens in mode r, w, a or x, not {mode!r}")
        head = stored_head(self.db, path, options)  # so a bad name fails here, and not at close
        if head is not None and mode == "xb":
            raise os_error(errno.EEXIST, path)
        start = head.size_bytes if head is not None and mode == "ab" else 0
        return WriteFile(self, path, mode, autocommit, options, self._open_transaction, start)

    @property
    def _open_transaction(self) -> Changes | None:
        return cast(Changes, self.transaction) if self._intrans else None

    def _write_options(
        self, path: str, options: dict[str, Any], taken: Sequence[str] = WRITE
    ) -> dict[str, Any]:
        """A call's options over the file system's. Raises if they choose a read-only version."""
        check(options, (*VERSION, *taken))
        branch = options.get("branch") or self._branch
        is_view = (self._at, self._as_of) != (self._branch, None) and options.get("at") != branch
        if is_view or options.get("as_of") or options.get("at") not in (None, branch):
            raise OSError(errno.EROFS, "a version chosen with `at` or `as_of` is read-only", path)
        return self._write_defaults | only(options, (*taken, "_is_compressed")) | {"branch": branch}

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
        """`mode` is "overwrite", "append" or "create"."""
        path = self._strip_protocol(path)
        options = self._write_options(path, options)
        content = value if isinstance(value, bytes) else bytes(memoryview(value))
        kind = kind_to_write(self.db, path, options)
        self._apply([writing(self.db, path, content, _file_mode(mode), kind, options)])

    def put_file(
        self,
        lpath: str,
        rpath: str,
        callback: Callback = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **options: Any,
    ) -> None:
        """`mode` is as for `pipe_file`."""
        if not Path(lpath).is_dir():
            with (
                Path(lpath).open("rb") as file,
                self.open(rpath, _file_mode(mode), **options) as to,
            ):
                callback.set_size(os.fstat(file.fileno()).st_size)
                while block := file.read(self.blocksize):
                    callback.relative_update(to.write(block))

    def touch(self, path: str, truncate: bool = True, **options: Any) -> None:
        with self.open(path, "wb" if truncate else "ab", **options):
            pass

    def _pairs(
        self, path1: Any, path2: Any, options: dict[str, Any], **rules: Any
    ) -> list[tuple[hropedb.Snapshot | TreeFile, str]]:
        """What a copy would write where, by fsspec's rules for globs and directories."""
        pairs: list[tuple[hropedb.Snapshot | TreeFile, str]] = []
        source = _source_version(options)
        paths = path1, self._destination(path2)
        super().copy(*paths, _pairs=pairs, _is_rooted=True, **rules, **source)
        return pairs

    def _destination(self, path: Any) -> Any:
        if isinstance(path, list):
            return self._strip_protocol(path)
        return self._strip_protocol(path) + "/" * os.fspath(path).endswith("/")

    def cp_file(self, path1: str, path2: str, _pairs: Any = None, **options: Any) -> None:
        with suppress(IsADirectoryError):
            pair = self._snapshot(path1, _source_version(options)), self._strip_protocol(path2)
            if _pairs is None:
                self._apply([self._copy(*pair, options)])
            else:
                _pairs.append(pair)

    def _copy(
        self, source: hropedb.Snapshot | TreeFile, path: str, options: dict[str, Any]
    ) -> Change:
        options = self._write_options(path, options | {"at": None, "as_of": None})
        kind = kind_to_write(self.db, path, options)
        by_reference = kind in (None, source.kind) and not tree_to_write(self.db, path, options)
        content = source.span() if by_reference else ReadFile(self, source)
        return writing(self.db, path, content, "wb", kind, options)

    def _removal_options(self, path: str, options: dict[str, Any]) -> dict[str, Any]:
        options = self._write_options(path, options, COMMIT)
        if options["branch"] != "main":
            cause = "rm and mv delete a document with all its branches, so they work only on main"
            raise OSError(errno.ENOTSUP, cause, path)
        return only(options, COMMIT)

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
            path1, path2, options, recursive=recursive, maxdepth=maxdepth, on_error=on_error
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
        on_source = self._removal_options(str(path1), options | {"kind": None})
        if path1 == path2:
            return
        pairs = self._pairs(
            path1, path2, {}, recursive=recursive, maxdepth=maxdepth, on_error="raise"
        )
        if not pairs and isinstance(path1, str) and self.isdir(path1):
            raise os_error(errno.EISDIR, path1)
        copies = [self._copy(*pair, options) for pair in pairs]
        kept = {path for _, path in pairs}
        left = {source.doc: source for source, _ in pairs if source.doc not in kept}
        self._apply(
            copies + [_removal(source, on_source, as_read=True) for source in left.values()]
        )

    def rm_file(self, path: str, **options: Any) -> None:
        options = self._removal_options(path, options)
        self._apply([_removal(self._snapshot(path, {}), options)])

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any
    ) -> None:
        """Deletes whole documents. `Database.restore` undoes it."""
        options = self._removal_options(str(path), options)
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        removals, trees = [], tuple[str, ...]()
        for name in paths:
            try:
                file = self._snapshot(name, {})
            except IsADirectoryError:
                if not recursive:
                    raise
                if name and maxdepth is None and (tree := stored_head(self.db, name, {})):
                    removals.append(_removal(tree, options))
                    trees += (name + "/",)
            else:
                if not (isinstance(file, TreeFile) and name.startswith(trees)):
                    removals.append(_removal(file, options))
        self._apply(removals)

    def rmdir(self, path: str) -> None:
        if next(self._entries(self._strip_protocol(path), 1, {}), None):
            raise os_error(errno.ENOTEMPTY, path)


def _file_mode(mode: str) -> str:
    if mode not in _PUT_MODES:
        raise ValueError(f"the mode is one of {', '.join(_PUT_MODES)}, not {mode!r}")
    return _PUT_MODES[mode]


def _source_version(options: dict[str, Any]) -> dict[str, Any]:
    """A copy reads the version that `at` names, or else the branch that it writes."""
    return only(options, ("at", "as_of") if options.get("at") else VERSION)


def _removal(
    file: hropedb.Snapshot | TreeFile, options: dict[str, Any], as_read: bool = False
) -> Change:
    """With `as_read`, it fails if the document has been written since."""
    if isinstance(file, TreeFile):
        return committing(file.place, None, options)
    named = options | {"expect": file} if as_read else options
    return lambda target: target.delete(file.doc, **named)
