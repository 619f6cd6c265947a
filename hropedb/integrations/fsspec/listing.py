"""Directories, out of the names of documents. A directory exists while something is in it."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from hropedb import Snapshot
from hropedb.integrations.fsspec.trees import TreeFile, TreePath
from hropedb.limits import NAME_BYTES

Info: TypeAlias = dict[str, Any]
Heads: TypeAlias = Callable[..., Iterator[Snapshot]]
"""`Database.heads`, with its version chosen."""

_FIRST_PAGE, _LARGEST_PAGE = 8, 1000
_LAST_CHARACTER = "\U0010ffff"


def file_info(snapshot: Snapshot | TreeFile) -> Info:
    return {
        "name": snapshot.doc,
        "type": "file",
        "size": snapshot.size_bytes,
        "mtime": snapshot.time.timestamp(),
        "kind": snapshot.kind,
        "snapshot": snapshot.id,
        "fingerprint": snapshot.fingerprint,
    }


def directory_info(name: str) -> Info:
    return {"name": name, "type": "directory", "size": 0}


def tree_entries(place: TreePath, depth: int | None) -> Iterator[Info]:
    for found in place.below(depth):
        yield directory_info(found) if isinstance(found, str) else file_info(found)


def entries(heads: Heads, directory: str, depth: int | None) -> Iterator[Info]:
    """Files and directories down to `depth`, in order. What lies deeper is jumped over."""
    prefix = directory and directory + "/"
    seen: set[str] = set()
    after, size = None, _FIRST_PAGE
    while page := list(heads(prefix, after=after, limit=size)):
        for head in page:
            *parents, _ = head.doc.removeprefix(prefix).split("/")
            inside = prefix
            for parent in parents[:depth]:
                inside += parent + "/"
                if inside not in seen:
                    seen.add(inside)
                    yield directory_info(inside[:-1])
            is_wanted = depth is None or len(parents) < depth
            if is_wanted and head.is_tree:
                seen.add(head.doc + "/")
                yield directory_info(head.doc)
                if (left := depth and depth - len(parents) - 1) != 0:
                    yield from tree_entries(TreePath(head, ""), left)
            elif is_wanted:
                yield file_info(head)
        if len(page) < size:
            return
        after, beyond = page[-1].doc, inside + _LAST_CHARACTER
        if is_wanted or len(beyond.encode()) > NAME_BYTES.most or beyond <= after:
            size = min(4 * size, _LARGEST_PAGE)
        else:
            after, size = beyond, _FIRST_PAGE
