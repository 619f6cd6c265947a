"""A tree is a directory, and its files read like documents."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import hropedb
from hropedb.protocol.trees import FileInfo
from hropedb.sdk.folders.listing import list_tree


class TreeFile:
    """Has what the file system uses of a `Snapshot`."""

    kind = "bytes"

    def __init__(self, tree: hropedb.Snapshot, file: FileInfo) -> None:
        self.place, self._tree, self._start = TreePath(tree, file.path), tree, file.offset_bytes
        self.doc, self.id, self.time = f"{tree.doc}/{file.path}", tree.id, tree.time
        self.size_bytes, self.fingerprint = file.size_bytes, file.sha256

    def read_bytes(self, start: int, stop: int) -> bytes:
        return self._tree.read_bytes(self._start + start, self._start + stop)

    def span(self) -> hropedb.Span:
        return self._tree.span(self._start, self._start + self.size_bytes)


class TreePath(NamedTuple):
    """A place in a tree's snapshot. `path` is empty for the tree itself."""

    tree: hropedb.Snapshot
    path: str

    def _listed(self, prefix: str, recursive: bool, limit: int) -> Iterator[FileInfo]:
        return list_tree(self.tree._service, self.tree._at(), prefix, recursive, limit)

    def file(self) -> TreeFile | None:
        found = next(self._listed(self.path, True, 1), None)
        return TreeFile(self.tree, found) if found and found.path == self.path else None

    def below(self, depth: int | None) -> Iterator[TreeFile | str]:
        """Files, and the names of directories, down to `depth`."""
        prefix = self.path and self.path + "/"
        seen: set[str] = set()
        for file in self._listed(prefix, depth != 1, 1000):
            names = file.path.removeprefix(prefix).split("/")
            is_folder = file.mode == "folder"
            for count in range(1, len(names) + is_folder)[:depth]:
                if (folder := "/".join(names[:count])) not in seen:
                    seen.add(folder)
                    yield f"{self.tree.doc}/{prefix}{folder}"
            if not is_folder and (depth is None or len(names) <= depth):
                yield TreeFile(self.tree, file)


def enclosing_tree(
    db: hropedb.Database, path: str, version: dict[str, Any], above: bool = False
) -> TreePath | None:
    """The nearest tree at `path` or above, or only `above`. It costs a call for each name."""
    doc = path.rpartition("/")[0] if above else path
    while doc:
        with suppress(
            hropedb.NotFoundError,
            hropedb.AccessError,
            hropedb.InvalidInputError,
            hropedb.LimitError,
        ):
            if (snapshot := db.checkout(doc, **version)).is_tree:
                return TreePath(snapshot, path[len(doc) + 1 :])
        doc = doc.rpartition("/")[0]
    return None
