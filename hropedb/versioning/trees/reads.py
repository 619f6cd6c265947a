"""The reads of a tree: its listing, a file's place, and the history of a path."""

from collections.abc import Iterator
from itertools import islice

from hropedb import limits
from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_count, check_text
from hropedb.protocol.service import Page
from hropedb.protocol.trees import (
    MODES,
    FileChange,
    FileInfo,
    Listing,
    check_path,
    is_tree,
    require_tree,
)
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Record
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.reading import Reads
from hropedb.versioning.trees.building import empty_tree
from hropedb.versioning.trees.diff import differences, with_renames
from hropedb.versioning.trees.layout import File, StoredTree
from hropedb.versioning.view import View

_SNAPSHOTS_PER_PAGE = 2000


def open_tree(view: View, record: Record) -> StoredTree:
    return StoredTree(view.tree(require_tree(record)))


def list_files(
    view: View, record: Record, prefix: str, recursive: bool, cursor: str | None, limit: int
) -> Listing:
    """The cursor is the path to start at."""
    limits.TREE_PAGE_FILES.check(check_count(limit, "limit", 1))
    check_text(prefix, "the prefix", limits.PATH_BYTES)
    tree, start = (
        open_tree(view, record),
        check_text(cursor or "", "the cursor", limits.PATH_BYTES),
    )
    found = map(_info, tree.walk(prefix, start)) if recursive else _one_level(tree, prefix, start)
    items = list(islice(found, limit + 1))
    if len(items) <= limit:
        return Listing(record.id, items, None)
    following = items.pop()
    return Listing(record.id, items, following.path + "/" * (following.mode == "folder"))


def _info(file: File) -> FileInfo:
    path, mode, size_bytes, digest, _, start_bytes = file
    return FileInfo(path, MODES[mode], size_bytes, digest.hex(), start_bytes)


def _one_level(tree: StoredTree, prefix: str, start: str) -> Iterator[FileInfo]:
    """A folder stands for all that is in it, which is not read."""
    files = tree.walk(prefix, start)
    while file := next(files, None):
        if (slash := file.path.find("/", len(prefix))) < 0:
            yield _info(file)
        else:
            yield FileInfo(file.path[:slash], "folder", 0, "", file.start_bytes)
            files = tree.walk(prefix, file.path[:slash] + "0")  # "0" follows "/"


def changed_files(reads: Reads, renames: bool, a: Record, b: Record) -> list[FileChange]:
    old, new = (StoredTree(reads.tree(require_tree(record))) for record in (a, b))
    pairs = differences(old, new)
    return [pair.change() for pair in (with_renames(pairs) if renames else pairs)]


def file_range(
    record: Record, rope: RopeTree, path: str, start: int, stop: int | None, unit: str | None
) -> tuple[int, int]:
    """Where a range of a file's bytes is, in the tree's."""
    require_tree(record)
    if unit not in (None, "byte", "raw"):
        raise InvalidInputError(f"a file of a tree is read by the byte, not by the {unit}")
    if (file := StoredTree(rope).find(check_path(path))) is None:
        raise NotFoundError(f"the tree {record.doc!r} has no file {path!r}")
    if stop is not None and start > stop:
        raise InvalidInputError(f"start {start} is after stop {stop}")
    if (farthest := max(start, stop or 0)) > file.size_bytes:
        raise InvalidInputError(
            f"offset {farthest} is out of range: {path!r} has {file.size_bytes} bytes"
        )
    return file.start_bytes + start, file.start_bytes + (file.size_bytes if stop is None else stop)


def path_log(view: View, doc: str, start: list[str], path: str, limit: int) -> Page[Record]:
    """The snapshots that changed a file or folder, newest first.

    As in git, a snapshot that has the path as one of its parents has it is passed over, and only
    that parent is followed.
    """
    check_path(path)
    document = view.document(doc, even_deleted=True)
    walk, found = Walk(view.reader, document, start), list[Record]()
    for _ in range(_SNAPSHOTS_PER_PAGE):
        if not walk or len(found) == limit:
            break
        tree = open_tree(view, record := walk.pop())
        stored = filter(None, (view.reader.snapshot(document, key) for key in record.parents))
        parents = {parent.id: open_tree(view, parent) for parent in stored if is_tree(parent)}
        same = [key for key, parent in parents.items() if not _differs(parent, tree, path)]
        walk.add(same[:1] or parents)
        if not same and (parents or _differs(empty_tree(), tree, path)):
            found.append(record)
    return Page(found, ".".join(walk.frontier) or None)


def _differs(a: StoredTree, b: StoredTree, path: str) -> bool:
    old, new = a.find(path), b.find(path)
    if old or new:
        return not (old and new and old[:4] == new[:4])
    return bool(differences(a, b, path + "/"))
