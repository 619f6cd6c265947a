"""Writing a tree's document: from files in order, or from an old tree and changes to it.

Pages end where paths say so (`rank`), so the bytes depend on the files alone, and not on the
changes that led to them.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeAlias

import msgpack

from hropedb import limits
from hropedb.rope.tree import Builder, RopeTree
from hropedb.versioning.alignment import differing_part
from hropedb.versioning.trees import layout
from hropedb.versioning.trees.layout import MAGIC, TRAILER, File, Page, Row, StoredTree, rank

Changes: TypeAlias = Mapping[str, File | None]
"""By path, the new file, or None for no file."""


class IndexBuilder:
    """Takes rows in path order, and gives each finished page to `write`, children first."""

    def __init__(self, write: Callable[[int, bytes], object]) -> None:
        self.pending: list[list[Row]] = [[]]
        """By level, the rows of the unfinished page."""
        self._write, self._pack = write, msgpack.Packer(buf_size=16 << 10).pack

    def add(self, level: int, rows: Sequence[Row]) -> None:
        """No row but the last may be one that ends a page."""
        while len(self.pending) <= level:
            self.pending.append([])
        self.pending[level] += rows
        if rank(rows[-1][0]) > level:
            self.add(level + 1, [self._finish_page(level)])

    def _finish_page(self, level: int) -> Row:
        rows, self.pending[level] = self.pending[level], []
        page = self._pack(rows)
        files = sum(map(layout.files_of, rows)) if level else len(rows)
        limits.TREE_FILES.check(files)
        limits.TREE_PAGE_BYTES.check(len(page))
        self._write(level, page)
        index_bytes = len(page) + (sum(map(layout.index_size_of, rows)) if level else 0)
        last, size = rows[-1][0] if rows else "", sum(map(layout.size_of, rows))
        return last, files, size, sha256(page).digest(), index_bytes, len(page)

    def finish(self) -> bytes:
        """Writes the last pages, and returns the trailer."""
        level = 0
        while any(self.pending[level + 1 :]):
            if self.pending[level]:
                self.pending[level + 1].append(self._finish_page(level))
            level += 1
        *_, index_bytes, page_bytes = self._finish_page(level)
        return TRAILER.pack(level, page_bytes, index_bytes)


def encode_tree(
    files: Iterable[tuple[str, int, Iterable[bytes]]], note: Callable[[Row], object] = id
) -> Iterator[bytes]:
    """A tree's bytes, from each file's path, mode and content, in order. `note` gets each row."""
    pages: list[bytes] = []
    index = IndexBuilder(lambda _, page: pages.append(page))
    yield MAGIC
    for path, mode, pieces in files:
        hasher, size = sha256(), 0
        for piece in pieces:
            hasher.update(piece)
            size += len(piece)
            yield piece
        note(row := (path, mode, size, hasher.digest()))
        index.add(0, [row])
    trailer = index.finish()
    yield from pages
    yield trailer


def empty_tree() -> StoredTree:
    return StoredTree(RopeTree.build("bytes", b"".join(encode_tree([]))))


def updated(tree: StoredTree, changes: Changes) -> RopeTree:
    """The document of `tree` after `changes`. The work grows with the changes, not the tree."""
    return _Update(tree, changes).run() if changes else tree.rope


class _Ranges(list[list[Any]]):
    """Ranges `[source, start, stop]` to be joined. Neighbours become one."""

    def add(self, source: RopeTree | bytes, start: int, stop: int) -> None:
        if self and self[-1][0] is source and self[-1][2] == start:
            self[-1][2] = stop
        elif start < stop:
            self.append([source, start, stop])


class _Update:
    def __init__(self, tree: StoredTree, changes: Changes) -> None:
        self._tree, self._changes, self._paths = tree, changes, sorted(changes)
        self._contents, self._pages = _Ranges([[tree.rope, 0, len(MAGIC)]]), _Ranges()
        self._index = IndexBuilder(self._write_page)
        self._opened: dict[int, Page] = {}

    def run(self) -> RopeTree:
        self._change(self._tree.root, 0, len(self._paths))
        trailer, builder = self._index.finish(), Builder("bytes")
        for source, start, stop in (*self._contents, *self._pages):
            if isinstance(source, bytes):
                builder.write(source[start:stop])
            else:
                builder.feed(source, start, stop)
        return builder.write(trailer).finish()

    def _write_page(self, level: int, data: bytes) -> None:
        old = self._opened.get(level)
        self._add_new(self._pages, data, *((old.data, old.index_starts[-1]) if old else ()))

    def _add_new(self, ranges: _Ranges, data: bytes, old: bytes = b"", start: int = 0) -> None:
        """Takes from the old version what it can, so that the rope makes fewer new nodes."""
        part = differing_part(old, data, "bytes")
        ranges.add(self._tree.rope, start, start + part.a_start)
        ranges.add(data, part.b_start, part.b_stop)
        ranges.add(self._tree.rope, start + part.a_stop, start + len(old))

    def _add_file(self, file: File, old: File | None) -> None:
        if old and isinstance(file.source, bytes) and old.size_bytes <= 2 * file.size_bytes:
            self._add_new(self._contents, file.read(), old.read(), old.start_bytes)
        else:
            self._contents.add(file.source, file.start_bytes, file.start_bytes + file.size_bytes)
        self._index.add(0, [file[:4]])

    def _change(self, page: Page, first: int, stop: int) -> None:
        """Passes on the rows of `page`, with the changes numbered from `first` up to `stop`."""
        self._opened[page.level] = page
        rows, done = page.rows, 0
        while first < stop:
            path = self._paths[first]
            number = bisect_left(rows, path, done, key=layout.path_of)
            if page.level:
                number = min(number, len(rows) - 1)
                is_last = number == len(rows) - 1
                end = stop if is_last else bisect_right(self._paths, rows[number][0], first, stop)
                self._keep(page, done, number)
                self._change(self._tree.child(page, number), first, end)
                first, done = end, number + 1
                continue
            self._keep(page, done, number)
            is_there = number < len(rows) and rows[number][0] == path
            if file := self._changes[path]:
                self._add_file(file, self._tree.file(page, number) if is_there else None)
            first, done = first + 1, number + is_there
        self._keep(page, done, len(rows))

    def _keep(self, page: Page, first: int, stop: int) -> None:
        """Passes on unchanged rows. A child is opened only if it would now be cut differently."""
        level, pending = page.level, self._index.pending
        while first < stop and (
            any(pending[:level])
            # The last child, with nothing before it, may now be higher than the root.
            or (stop - first == 1 and not any(pending) and rank(page.rows[first][0]) < level)
        ):
            self._change(self._tree.child(page, first), 0, 0)
            first += 1
        if first < stop:
            rope = self._tree.rope
            self._contents.add(rope, page.content_starts[first], page.content_starts[stop])
            if level:
                self._pages.add(rope, page.index_starts[first], page.index_starts[stop])
            self._index.add(level, page.rows[first:stop])
