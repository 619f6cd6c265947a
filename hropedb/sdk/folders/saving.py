"""From a folder to a tree: what differs, and the operation that commits it."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hropedb import limits
from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol.service import At, Service
from hropedb.protocol.trees import MODES, FileChange, check_path
from hropedb.sdk.archive import Archive
from hropedb.sdk.folders.files import opened_folder
from hropedb.sdk.folders.ignoring import Rules, check_patterns
from hropedb.sdk.folders.listing import list_tree
from hropedb.sdk.folders.scanning import Scan, read_file
from hropedb.sdk.folders.state import (
    MODE_AT,
    NO_TIMES,
    STAT,
    VERSION,
    FolderState,
    settle,
    stamp_of,
)
from hropedb.sdk.inputs import Progress
from hropedb.storage.paths import user_path
from hropedb.storage.records import Record
from hropedb.versioning.commit import STAGED_FROM_LENGTH
from hropedb.versioning.trees.building import encode_tree
from hropedb.versioning.trees.layout import EXECUTABLE, FILE, Row


def differing(
    old: dict[str, bytes], new: dict[str, bytes], suspects: Iterable[str] | None = None
) -> list[str]:
    """The paths, sorted, at which two sets of stamps have different versions, or one has none.

    Of the new stamps, only the `suspects` are compared, if any are given.
    """
    paths = new if suspects is None else suspects
    changed = [path for path in paths if old.get(path, b"")[VERSION] != new[path][VERSION]]
    if len(new) - sum(path not in old for path in changed) < len(old):
        changed += [path for path in old if path not in new]
    return sorted(changed)


def describe(paths: list[str], old: dict[str, bytes], new: dict[str, bytes]) -> list[FileChange]:
    changes = []
    for path in paths:
        was, now = (MODES[side[path][MODE_AT]] if path in side else None for side in (old, new))
        status: Any = "modified" if was and now else "added" if now else "deleted"
        changes.append(FileChange(path, status, None, was, now))
    return changes


class Comparison:
    """A folder, compared with a tree's snapshot. With `is_whole`, every file counts as new."""

    def __init__(
        self,
        service: Service,
        head: Record | None,
        folder: str | os.PathLike[str],
        exclude: Iterable[str],
        is_whole: bool = False,
    ) -> None:
        self._folder: Path = user_path(folder).resolve()
        if not self._folder.is_dir():
            raise NotFoundError(f"there is no folder {folder}")
        self._exclude, self._state = check_patterns(exclude), FolderState.load(self._folder)
        stored = self._state.files
        if not (head and head.fingerprint == self._state.fingerprint):
            listed = list_tree(service, At(head.doc, head.id)) if head else ()
            stored = {file.path: stamp_of(file) for file in listed}
        scan = Scan(self._folder, self._state, stored, Rules().adding(self._exclude))
        self._scan = scan.run(is_exclusion_known=self._exclude == self._state.exclude)
        limits.TREE_FILES.check(len(scan.files))
        self._base, self._stored = (None, {}) if is_whole else (head, stored)
        settle(scan.files, scan.unread)
        same_size = [p for p in scan.unread if p in self._stored and self._may_be_stored(p)]
        scan.add_digests(same_size)
        suspects = scan.unread if self._stored is self._state.files else None
        self._paths = differing(self._stored, scan.files, suspects)
        self.is_unchanged = not self._paths

    def _may_be_stored(self, path: str) -> bool:
        return self._stored[path][VERSION].startswith(self._scan.files[path][VERSION])

    def changes(self) -> list[FileChange]:
        return describe(self._paths, self._stored, self._scan.files)

    def operation_fields(self, progress: Progress | None) -> dict[str, Any]:
        """Those of a `CommitTree` that gives the folder's files, wherever the head is by then."""
        files, stored = self._scan.files, self._stored
        written = [_storable(path) for path in self._paths if path in files]
        total_bytes = sum(STAT.unpack_from(files[path])[3] for path in written)
        pieces = partial(self._encode, written, total_bytes, progress)
        is_small = total_bytes + 64 * len(written) < STAGED_FROM_LENGTH
        was_executable = [p for p in written if p in stored and stored[p][MODE_AT] == EXECUTABLE]
        return {
            "base": self._base and self._base.id,
            "clear": self._base is None,
            "files": {path: None for path in self._paths if path not in files},
            "modes": {path: "file" for path in was_executable if files[path][MODE_AT] == FILE},
            "archive": b"".join(pieces()) if is_small else Archive(pieces),
        }

    def _encode(
        self, paths: list[str], total_bytes: int, progress: Progress | None
    ) -> Iterator[bytes]:
        files, done_bytes = self._scan.files, 0

        def note(row: Row) -> None:
            path, mode, size_bytes, digest = row
            *times, seen_bytes, _ = STAT.unpack_from(files[path])
            read = STAT.pack(*times, size_bytes, mode) + digest
            files[path] = read if seen_bytes == size_bytes else NO_TIMES + read[VERSION]

        def reported(pieces: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal done_bytes
            for piece in pieces:
                done_bytes += len(piece)
                if progress:
                    progress(done_bytes, max(done_bytes, total_bytes))
                yield piece

        with opened_folder(self._folder) as root:
            read = ((p, files[p][MODE_AT], reported(read_file(root, p, files[p]))) for p in paths)
            yield from encode_tree(read, note)

    def remember(self, saved: Record) -> None:
        """Call it once the commit has landed, and not before: a restore will trust it."""
        scan = self._scan
        state = FolderState(saved.fingerprint, scan.files, self._exclude, scan.ignored)
        if state != self._state:
            state.store(self._folder)


def _storable(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"the name {path!a} is not UTF-8: rename or exclude it") from None
    return check_path(path)
