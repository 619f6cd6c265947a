"""Reading a tree's document: the files' contents in path order, an index, and a trailer.

The index is a search tree of pages. It holds sizes and no offsets, so that a change to one file
alters only the pages above it. Offsets are added up on the way down.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from hashlib import sha256
from itertools import accumulate, takewhile
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import msgpack

from hropedb import limits
from hropedb.errors import CorruptionError
from hropedb.rope.tree import RopeTree

MAGIC = b"hropedb tree 1\n"
TRAILER = struct.Struct(">BIQ")
"""The root page's level and size, and the size of the whole index."""

FILE, EXECUTABLE, LINK = range(3)

Row: TypeAlias = tuple[Any, ...]
"""At level 0, a file: path, mode, size, SHA-256. Above it, a child page and all below that: last
path, files, content bytes, the page's SHA-256, index bytes, the page's own bytes."""

path_of, files_of, size_of, index_size_of = map(itemgetter, (0, 1, 2, 4))

_MAX_RANK = 12
_PIECE_BYTES = 1 << 20


def rank(path: str) -> int:
    """How many levels of pages end at this path. Each further level is 32 times rarer."""
    return (64 - int.from_bytes(sha256(path.encode()).digest()[:8]).bit_length()) // 5


class File(NamedTuple):
    """A row of the index, and its content: `size_bytes` of `source`, from `start_bytes`."""

    path: str
    mode: int
    size_bytes: int
    digest: bytes
    source: RopeTree | bytes
    start_bytes: int = 0

    @staticmethod
    def holding(path: str, mode: int, content: RopeTree | bytes) -> "File":
        if isinstance(content, bytes):
            return File(path, mode, len(content), sha256(content).digest(), content)
        file, hasher = File(path, mode, content.size_bytes, b"", content), sha256()
        for start in range(0, file.size_bytes, _PIECE_BYTES):
            hasher.update(file.read(start, _PIECE_BYTES))
        return file._replace(digest=hasher.digest())

    def read(self, offset: int = 0, most: int = limits.DOCUMENT_BYTES.most) -> bytes:
        start = self.start_bytes + offset
        stop = self.start_bytes + min(offset + most, self.size_bytes)
        source = self.source
        return source[start:stop] if isinstance(source, bytes) else source.read(start, stop)

    def rope(self) -> RopeTree:
        """The content alone. It shares the nodes of its source."""
        if isinstance(self.source, bytes):
            return RopeTree.build("bytes", self.read())
        return self.source.slice(self.start_bytes, self.start_bytes + self.size_bytes)


class Page(NamedTuple):
    level: int
    rows: tuple[Row, ...]
    content_starts: list[int]
    """Where the content of each row starts, and where the last ends."""
    index_starts: list[int]
    """The same for the pages below each row. The last is where this page itself starts."""
    data: bytes


class StoredTree:
    """A tree's files, found by path. It can be read only while its rope can."""

    def __init__(self, rope: RopeTree) -> None:
        self.rope, self._pages = rope, dict[tuple[int, int], Page]()
        end = rope.size_bytes - TRAILER.size
        if rope.kind != "bytes" or end <= len(MAGIC):
            raise _damaged()
        level, page_bytes, index_bytes = TRAILER.unpack(rope.read(end, rope.size_bytes))
        index_start = end - index_bytes
        if level > _MAX_RANK:
            raise _damaged()
        self.root = self._page(level, len(MAGIC), index_start, index_start, end, page_bytes)

    def _page(
        self, level: int, start: int, stop: int, index_start: int, index_stop: int, size: int
    ) -> Page:
        """Reads the page that ends at `index_stop`, and checks it against its parent's sizes."""
        if not (start <= stop <= index_start <= index_stop - size <= index_stop):
            raise _damaged()
        limits.TREE_PAGE_BYTES.check(size)
        data = self.rope.read(index_stop - size, index_stop)
        try:
            rows = msgpack.unpackb(data, use_list=False)
            starts = list(accumulate(map(size_of, rows), initial=start))
            below = list(accumulate(map(index_size_of, rows if level else ()), initial=index_start))
        except (ValueError, TypeError, LookupError, msgpack.UnpackException):
            raise _damaged() from None
        if (starts[-1], below[-1]) != (stop, index_stop - size):
            raise _damaged()
        return Page(level, rows, starts, below, data)

    def child(self, page: Page, number: int, keep: bool = True) -> Page:
        key = page.level, page.index_starts[number]
        if not (child := self._pages.get(key)):
            content, index = page.content_starts, page.index_starts
            bounds = content[number], content[number + 1], index[number], index[number + 1]
            child = self._page(page.level - 1, *bounds, page.rows[number][5])
            if keep:
                self._pages[key] = child
        return child

    def file(self, page: Page, number: int) -> File:
        return File._make((*page.rows[number], self.rope, page.content_starts[number]))

    def find(self, path: str) -> File | None:
        page = self.root
        while (number := bisect_left(page.rows, path, key=path_of)) < len(page.rows):
            if not page.level:
                return self.file(page, number) if page.rows[number][0] == path else None
            page = self.child(page, number)
        return None

    def walk(self, prefix: str = "", start: str = "") -> Iterator[File]:
        """The files whose paths begin with `prefix`, in order, from the path `start` on."""
        files = self._walk(self.root, max(prefix, start))
        return takewhile(lambda file: file.path.startswith(prefix), files) if prefix else files

    def _walk(self, page: Page, start: str) -> Iterator[File]:
        first = bisect_left(page.rows, start, key=path_of)
        for number in range(first, len(page.rows)):
            if page.level:
                yield from self._walk(self.child(page, number, keep=number == first), start)
            else:
                yield self.file(page, number)


def _damaged() -> CorruptionError:
    return CorruptionError("the index of a tree is malformed")
