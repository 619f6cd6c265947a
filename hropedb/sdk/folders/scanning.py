"""The files of a folder as they stand, found without reading them."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from operator import attrgetter
from pathlib import Path

from hropedb.errors import HropeError, InvalidInputError, UnavailableError
from hropedb.protocol.trees import folders_of
from hropedb.sdk.folders.files import cause, is_store, is_temporary, open_file, opened_folder
from hropedb.sdk.folders.ignoring import Rules
from hropedb.sdk.folders.state import STAT, TIMES, FolderState, cache_folder
from hropedb.versioning.trees.layout import LINK

_name_of = attrgetter("name")
_PIECE_BYTES = 1 << 20
_MASK = 2**64 - 1


def stamp(found: os.stat_result) -> bytes:
    """Of a regular file or a link. Only the owner's executable bit counts."""
    mode = LINK if found.st_mode >= stat.S_IFLNK else found.st_mode >> 6 & 1
    return STAT.pack(
        found.st_mtime_ns & _MASK, found.st_ctime_ns, found.st_ino, found.st_size, mode
    )


def _named_error(action: str, path: str, error: OSError) -> HropeError:
    kind = InvalidInputError if isinstance(error, PermissionError) else UnavailableError
    return kind(f"can't {action} {path!r}: {cause(error)}")


@contextmanager
def naming(action: str, path: str) -> Iterator[None]:
    """Turns the system's error into one of ours, which says what file it was about."""
    try:
        yield
    except OSError as error:
        raise _named_error(action, path, error) from None


def read_file(root: int, path: str, stamped: bytes) -> Iterator[bytes]:
    """With as few system calls as can be, since they are most of what a small file costs."""
    *_, size_bytes, mode = STAT.unpack_from(stamped)
    try:
        if mode == LINK:
            yield os.readlink(os.fsencode(path), dir_fd=root)
            return
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=root)
        try:
            while piece := os.read(descriptor, min(size_bytes + 4096, _PIECE_BYTES)):
                yield piece
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _named_error("read", path, error) from None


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
        self._wanted: dict[str, bytes] = {}
        """The known files, if no rule can leave one of them out."""
        self._cache = os.path.relpath(cache_folder().resolve(), folder)

    @cached_property
    def _tracked_folders(self) -> set[str]:
        return folders_of(self._tracked)

    def run(self, is_exclusion_known: bool = False) -> "Scan":
        """`is_exclusion_known` says that `excluded` matches none of the files in the state."""
        if (is_exclusion_known or not self._excluded.patterns) and self._tracked is self._known:
            self._wanted = self._known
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
            entries = list(listing)
        names = list(map(_name_of, entries))
        if "data.journal" in names and is_store(folder):
            if not parent:
                raise InvalidInputError(f"{self._folder} is a store")
            self.ignored.append(parent[:-1])
            return []
        own = entries[names.index(".gitignore")] if ".gitignore" in names else None
        if rules and own and own.is_file(follow_symlinks=False):
            with open_file(own.name, folder) as file:
                rules = _IgnoreFiles(rules, parent, file.read())
        files, wanted, pack, below = self.files, self._wanted.get, TIMES.pack, []
        for name, entry in zip(names, entries, strict=True):
            try:
                if old := wanted(path := parent + name):  # nearly all of a save's time is here
                    now = entry.stat(follow_symlinks=False)
                    if old.startswith(
                        pack(now.st_mtime_ns & _MASK, now.st_ctime_ns, now.st_ino, now.st_size)
                    ):
                        files[path] = old
                        continue
                if entry.is_dir(follow_symlinks=False):
                    below += self._add_folder(name, path, rules)
                else:
                    self._add_file(entry, path, rules)
            except FileNotFoundError:
                continue
        return below

    def _add_folder(
        self, name: str, path: str, rules: "_IgnoreFiles | None"
    ) -> "list[tuple[str, _IgnoreFiles | None]]":
        is_ignored = self._is_ignored(path, True, rules)
        if self._is_barred(name, path, True) or (is_ignored and path not in self._tracked_folders):
            self.ignored.append(path)
            return []
        self.folders.append(path)
        return [(path + "/", None if is_ignored else rules)]

    def _add_file(self, entry: os.DirEntry[str], path: str, rules: "_IgnoreFiles | None") -> None:
        is_new = path not in self._tracked
        if is_new and is_temporary(entry.name):
            self.temporary.append(path)
        elif (
            not (entry.is_file(follow_symlinks=False) or entry.is_symlink())
            or self._is_barred(entry.name, path, False)
            or (is_new and self._is_ignored(path, False, rules))
        ):
            self.ignored.append(path)
        elif (old := self._known.get(path, b"")).startswith(
            new := stamp(entry.stat(follow_symlinks=False))
        ):
            self.files[path] = old
        else:
            self.files[path] = new
            self.unread.append(path)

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
