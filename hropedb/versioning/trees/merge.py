"""Three-way merge of trees, file by file. A file is followed through a rename."""

from collections.abc import Callable
from typing import Any, TypeVar

from hropedb.errors import FileConflict, TreeConflictError
from hropedb.protocol.trees import require_tree
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Document, Record
from hropedb.versioning import merge as lines
from hropedb.versioning.three_way import ThreeWayHunk
from hropedb.versioning.trees.building import empty_tree, updated
from hropedb.versioning.trees.changes import Draft
from hropedb.versioning.trees.diff import Pair, differences, with_renames
from hropedb.versioning.trees.layout import LINK, File, StoredTree
from hropedb.versioning.view import View

T = TypeVar("T")

_BINARY_PROBE_BYTES = 8000  # as in git, a file is binary if it has a NUL this early
_NAMED_CONFLICTS = 20
_DISPUTED = b"(the merge bases disagree about this file)\n"


def _three_way(base: T, ours: T, theirs: T) -> T | None:
    """None if both sides changed it, differently."""
    return ours if theirs in (base, ours) else theirs if ours == base else None


def _is_binary(file: File) -> bool:
    return file.mode == LINK or b"\0" in file.read(0, _BINARY_PROBE_BYTES)


def _changes(base: StoredTree, side: StoredTree) -> list[Pair]:
    return with_renames(differences(base, side), of_empty=False)


class TreeMerge(Draft):
    """Our tree with their changes. A conflict leaves a stand-in, which only a merge base keeps."""

    def __init__(self, base: StoredTree, ours: StoredTree, theirs: StoredTree) -> None:
        super().__init__(ours)
        self._conflicts: dict[str, FileConflict] = {}
        self._regions: dict[str, tuple[RopeTree, list[Any]]] = {}
        self._placed: list[File] = []
        our_files = {old.path: new for old, new in _changes(base, ours) if old}
        for old, new in _changes(base, theirs):
            if old is None:
                self._placed += filter(None, [new])
            else:
                self._merge_file(old, our_files.get(old.path, old), new)
        for file in self._placed:  # last, since a path may be freed by a later change
            there = self.find(file.path)
            if there and there[1:4] != file[1:4]:
                self._conflict(file.path, "add/add")
                file = File.holding(file.path, there.mode, _DISPUTED)
            self.changes[file.path] = file

    def _conflict(self, path: str, kind: Any, other_path: str | None = None) -> None:
        self._conflicts.setdefault(path, FileConflict(path, kind, other_path))

    def _merge_file(self, base: File, ours: File | None, theirs: File | None) -> None:
        if ours:
            self.changes[ours.path] = None
        if not (ours and theirs):
            if (kept := ours or theirs) and kept is not base:
                was = None if kept.path == base.path else base.path
                self._conflict(kept.path, "edit/delete" if ours else "delete/edit", was)
                self._placed.append(base._replace(path=kept.path))
            return
        if (path := _three_way(base.path, ours.path, theirs.path)) is None:
            self._conflict(ours.path, "rename/rename", theirs.path)
            self._conflict(theirs.path, "rename/rename", ours.path)
            self._placed += [ours, theirs]
            return
        self._placed.append(self._merge_content(path, base, ours, theirs))

    def _merge_content(self, path: str, base: File, ours: File, theirs: File) -> File:
        sides = base, ours, theirs
        mode = _three_way(base.mode, ours.mode, theirs.mode)
        # A link's target and a file's content are never taken for one another.
        versions = {(file.digest, file.mode == LINK): file for file in sides}
        version = _three_way(*((file.digest, file.mode == LINK) for file in sides))
        if mode is not None and version:
            return versions[version]._replace(path=path, mode=mode)
        if mode is None or any(map(_is_binary, sides)):
            self._conflict(path, "binary" if len({f.mode == LINK for f in sides}) == 1 else "mode")
            return File.holding(path, base.mode, _DISPUTED)
        ropes = [file.rope() for file in sides]
        pieces = list(lines.merged_pieces(*ropes))
        if any(isinstance(piece, ThreeWayHunk) for piece in pieces):
            self._conflict(path, "content")
            self._regions[path] = ropes[1], pieces
        return File.holding(path, mode, lines.join_pieces(ropes[1], pieces))

    def check(
        self, resolved: set[str], ours: Record, theirs: Record, admit: Callable[[int], None]
    ) -> None:
        """Raises `TreeConflictError` with every conflict whose path is not among the `resolved`."""
        left = {path: found for path, found in self._conflicts.items() if path not in resolved}
        left = {path: FileConflict(path, "file/folder") for path in self.clashes()} | left
        if not left:
            return
        sizes: list[int] = []

        def admit_in_all(size_bytes: int) -> None:
            sizes.append(size_bytes)
            admit(sum(sizes))

        for path in left.keys() & self._regions.keys() - resolved:
            regions = lines.conflict_regions(*self._regions[path], admit_in_all)
            left[path] = left[path]._replace(regions=regions)
        conflicts = [left[path] for path in sorted(left)]
        named = ", ".join(f"{c.path!r} ({c.kind})" for c in conflicts[:_NAMED_CONFLICTS])
        if len(conflicts) > _NAMED_CONFLICTS:
            named += f", and {len(conflicts) - _NAMED_CONFLICTS:,} more"
        message = f"the two sides of the merge of {ours.doc!r} conflict in {named}"
        raise TreeConflictError(message, conflicts, ours.id, theirs.id)


def _merged_bases(older: RopeTree | None, one: RopeTree, other: RopeTree) -> RopeTree:
    base = StoredTree(older) if older else empty_tree()
    merge = TreeMerge(base, StoredTree(one), StoredTree(other))
    return updated(merge.tree, merge.changes)


def base_tree(
    view: View, doc: Document, bases: list[Record], ours: Record, theirs: Record
) -> StoredTree:
    """The tree that both sides changed. Several merge bases are first merged into one."""
    if not bases:
        return empty_tree()
    ancestry = lines.Ancestry(view, doc, _merged_bases)
    return StoredTree(ancestry.as_one(list(map(require_tree, bases)), [ours], theirs))
