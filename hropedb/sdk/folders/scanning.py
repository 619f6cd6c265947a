"""The files of a folder as they stand, found without reading them."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.protocol.trees import folders_of
from hropedb.sdk.folders.files import cause, is_store, is_temporary, open_file, opened_folder
from hropedb.sdk.folders.ignoring import Rules
from hropedb.sdk.folders.state import MODE_AT, STAT, FolderState, cache_folder
from hropedb.versioning.commit import read_pieces
from hropedb.versioning.trees.layout import LINK

_MASK = 2**64 - 1


def stamp(found: os.stat_result) -> bytes:
    """Of a regular file or a link. Only the owner's executable bit counts."""
    mode = LINK if found.st_mode >= stat.S_IFLNK else found.st_mode >> 6 & 1
    return STAT.pack(
        found.st_mtime_ns & _MASK, found.st_ctime_ns, found.st_ino, found.st_size, mode
    )


@contextmanager
def naming(action: str, path: str) -> Iterator[None]:
    """Turns the system's error into one of ours, which says what file it was about."""
    try:
        yield
    except OSError as error:
        kind = InvalidInputError if isinstance(error, PermissionError) else UnavailableError
        raise kind(f"can't {action} {path!r}: {cause(error)}") from None


def read_file(root: int, path: str, stamped: bytes) -> Iterator[bytes]:
    with naming("read", path):
        if stamped[MODE_AT] == LINK:
            yield os.readlink(os.fsencode(path), dir_fd=root)
        else:
            with open_file(path, root) as file:
                yield from read_pieces(file)


class Scan:
    """One walk of a folder. It follows no link.

    As in git, a `.gitignore` has no say over the `tracked` paths. `excluded` overrules both, and
    `ignored` is patterns and paths to treat like those of a `.gitignore`.
    """

    def __init__(
        self,
        folder: Path,
        state: FolderState,
        tracked: Collection[str],
        excluded: Rules = Rules(),  # noqa: B008 (it is immutable)
        ignored: tuple[Rules, Collection[str]] = (Rules(), ()),
    ) -> None:
        self.files: dict[str, bytes] = {}
        """Stamps by path. Those of `unread` have no digest."""
        self.unread: list[str] = []
        self.folders: list[str] = []
        self.ignored: list[str] = []
        self.temporary: list[str] = []
        self._folder, self._known, self._tracked = folder, state.files, tracked
        self._excluded, (self._ignored_rules, self._ignored_paths) = excluded, ignored
        self._is_exclusion_known = False
        self._cache = os.path.relpath(cache_folder().resolve(), folder)

    @cached_property
    def _tracked_folders(self) -> set[str]:
        return folders_of(self._tracked)

    def run(self, is_exclusion_known: bool = False) -> "Scan":
        """`is_exclusion_known` says that `excluded` matches none of the files in the state."""
        self._is_exclusion_known = is_exclusion_known or not self._excluded.patterns
        waiting: list[tuple[str, _IgnoreFiles | None]] = [("", _IgnoreFiles(None, "", b""))]
        with opened_folder(self._folder) as root:
            while waiting:
                parent, rules = waiting.pop()
                with naming("list", parent or "."), opened_folder(parent[:-1] or ".", root) as fd:
                    waiting += self._list(fd, parent, rules)
        return self

    def _list(
        self, folder: int, parent: str, rules: "_IgnoreFiles | None"
    ) -> "list[tuple[str, _IgnoreFiles | None]]":
        """Returns the folders to go into. `rules` is None inside an ignored one."""
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if "data.journal" in entries and is_store(folder):
            if not parent:
                raise InvalidInputError(f"{self._folder} is a store")
            self.ignored.append(parent[:-1])
            return []
        if rules and (own := entries.get(".gitignore")) and own.is_file(follow_symlinks=False):
            with open_file(own.name, folder) as file:
                rules = _IgnoreFiles(rules, parent, file.read())
        files, known, tracked, below = self.files, self._known, self._tracked, []
        for name, entry in entries.items():
            path = parent + name
            if entry.is_dir(follow_symlinks=False):
                is_ignored = self._is_ignored(path, True, rules)
                if self._is_barred(name, path, True) or (
                    is_ignored and path not in self._tracked_folders
                ):
                    self.ignored.append(path)
                else:
                    self.folders.append(path)
                    below.append((path + "/", None if is_ignored else rules))
                continue
            old = known.get(path)
            if not (old and self._is_exclusion_known and path in tracked):
                if is_temporary(name) and path not in tracked:
                    self.temporary.append(path)
                    continue
                if self._is_barred(name, path, False) or (
                    path not in tracked and self._is_ignored(path, False, rules)
                ):
                    self.ignored.append(path)
                    continue
            try:
                found = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            new = stamp(found)
            if old and old.startswith(new):
                files[path] = old
            elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                files[path] = new
                self.unread.append(path)
            else:
                self.ignored.append(path)
        return below

    def _is_barred(self, name: str, path: str, is_folder: bool) -> bool:
        is_ours = name.lower() == ".git" or path == self._cache
        return is_ours or self._excluded.match(path, is_folder)

    def _is_ignored(self, path: str, is_folder: bool, rules: "_IgnoreFiles | None") -> bool:
        if rules is None or path in self._ignored_paths:
            return True
        return rules.compiled.match(path, is_folder) or self._ignored_rules.match(path, is_folder)

    def add_digests(self, paths: Collection[str]) -> None:
        """Reads these files, and completes their stamps."""
        with opened_folder(self._folder) as root:
            for path in paths:
                hasher = sha256()
                for piece in read_file(root, path, self.files[path]):
                    hasher.update(piece)
                self.files[path] += hasher.digest()


class _IgnoreFiles:
    """A folder's `.gitignore` and those above it. They are compiled when first needed."""

    def __init__(self, outer: "_IgnoreFiles | None", folder: str, content: bytes) -> None:
        self._outer, self._folder, self._content = outer, folder, content

    @cached_property
    def compiled(self) -> Rules:
        lines = re.split("\r?\n", self._content.decode("utf-8-sig", "surrogateescape"))
        outer = self._outer.compiled if self._outer else Rules()
        return outer.adding(filter(None, lines), self._folder)
