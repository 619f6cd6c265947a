"""Which lines of some content match. What heads share is read and searched only once.

Content is cut into segments of whole lines, each known by the fingerprints of the nodes that hold
it, and so without reading it. What was found in a segment is remembered under those.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hropedb import limits
from hropedb.rope.tree import RopeTree
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.bulk import read_bulk
from hropedb.versioning.grep.pattern import Pattern
from hropedb.versioning.reading import BULK_READ_BYTES
from hropedb.versioning.trees.layout import File
from hropedb.versioning.view import View

_FIRST_READ_BYTES, _LARGEST_READ_BYTES = 64 << 10, 16 << 20
_BLOCK_LEVEL = 2  # a node of about 256 KiB
_BINARY_PROBE_BYTES = 8000
_MOST_REMEMBERED = 1 << 19  # segments and matches together


class Segment(NamedTuple):
    key: bytes
    start: int
    """In lines, as `stop` is."""
    stop: int
    most_bytes: int


def _blocks(tree: RopeTree) -> Iterator[tuple[bytes, int, int]]:
    """The fingerprint, bytes and line feeds of nodes that cover the tree. They are not loaded."""
    if tree.level < 2:
        yield tree.fingerprint, tree.size_bytes, tree.measure("line") - tree.has_open_line()
    elif tree.level <= _BLOCK_LEVEL + 1:
        yield from ((*c, n) for c, n in zip(tree.children(), tree.child_newlines(), strict=True))
    else:
        for number in range(len(tree.children())):
            yield from _blocks(tree.child(number))


def _segments(tree: RopeTree) -> Iterator[Segment]:
    """Each runs from the last line feed of one block to the last of the next that has any."""
    key, start, size_bytes = b"^", 0, 0
    for fingerprint, block_bytes, newlines in _blocks(tree):
        key, size_bytes = key + fingerprint, size_bytes + block_bytes
        if newlines:
            yield Segment(key, start, start + newlines, size_bytes)
            key, start, size_bytes = fingerprint, start + newlines, block_bytes
    if tree.has_open_line():
        yield Segment(key + b"$", start, start + 1, size_bytes)


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:_BINARY_PROBE_BYTES]


class Findings:
    """What one pattern has been found in. It holds line numbers, and no content."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.lines, self._size = pattern, dict[bytes, list[int]](), 0

    def note(self, key: bytes, lines: list[int]) -> list[int]:
        if (size := self._size + 1 + len(lines)) > _MOST_REMEMBERED:
            self.lines, size = {}, 0
        self.lines[key], self._size = lines, size
        return lines


class Searches:
    """Keeps the findings of the latest patterns, for their next pages. Threads may share it."""

    def __init__(self) -> None:
        self._findings = BoundedCache[tuple[str, bool, bool], Findings](4)

    def of(self, pattern: str, regex: bool, ignore_case: bool) -> Findings:
        key = str(pattern), bool(regex), bool(ignore_case)
        compiled = Pattern(pattern, regex, ignore_case)
        return self._findings.get(key) or self._findings.put(key, Findings(compiled))


class Scan:
    """Reads more at a time as it goes on, so that a page of early hits reads little."""

    def __init__(self, view: View, findings: Findings) -> None:
        self._view, self._findings, self._read_bytes = view, findings, _FIRST_READ_BYTES

    def _read(self, tree: RopeTree, start: int, stop: int, is_stored: bool = True) -> bytes:
        if stop - start >= self._read_bytes // 2:
            self._read_bytes = min(2 * self._read_bytes, _LARGEST_READ_BYTES)
        if is_stored and stop - start >= BULK_READ_BYTES:
            return read_bulk(self._view.reader, tree.fingerprint, start, stop)
        return tree.read(start, stop)

    def lines(
        self, tree: RopeTree, first: int = 0, is_stored: bool = True
    ) -> Iterator[tuple[list[int], int]]:
        """From the line `first` on, a stretch at a time: its matching lines, and where it ends."""
        if tree.kind == "bytes" and is_binary(
            tree.read(0, min(tree.size_bytes, _BINARY_PROBE_BYTES))
        ):
            return
        unread, size_bytes = list[Segment](), 0
        for segment in _segments(tree):
            if segment.stop <= first:
                continue
            known = self._findings.lines.get(segment.key)
            if unread and (known is not None or size_bytes >= 2 * self._read_bytes):
                yield self._search(tree, unread, first, is_stored)
                unread, size_bytes = [], 0
            if known is None:
                unread.append(segment)
                size_bytes += segment.most_bytes
            else:
                yield [n + segment.start for n in known if n + segment.start >= first], segment.stop
        if unread:
            yield self._search(tree, unread, first, is_stored)

    def _search(
        self, tree: RopeTree, segments: list[Segment], first: int, is_stored: bool
    ) -> tuple[list[int], int]:
        start, stop = segments[0].start, segments[-1].stop
        for segment in segments:  # a segment is long only for its first line
            if segment.most_bytes > limits.SEARCHED_LINE_BYTES.most:
                begin, end = tree.byte_range(segment.start, segment.start + 1, "line")
                limits.SEARCHED_LINE_BYTES.check(end - begin)
        data = self._read(tree, *tree.byte_range(start, stop, "line"), is_stored)
        found = [start + line for line in self._findings.pattern.lines_in(data)]
        cuts = [bisect_left(found, segment.start) for segment in segments] + [len(found)]
        for segment, (begin, end) in zip(segments, pairwise(cuts), strict=True):
            self._findings.note(segment.key, [line - segment.start for line in found[begin:end]])
        return found[bisect_left(found, first) :], stop

    def files(
        self, tree: RopeTree, files: Iterable[File]
    ) -> Iterator[tuple[File, list[int] | None]]:
        """The matching lines of each of a tree's files, or None for one to give to `lines`.

        The files lie one after the other, so small ones are read many at a time.
        """
        data, start = b"", 0
        for file in files:
            if file.size_bytes >= BULK_READ_BYTES:
                yield file, None
                continue
            if (found := self._findings.lines.get(file.digest)) is None:
                offset, stop = file.start_bytes - start, file.start_bytes + file.size_bytes
                if stop > start + len(data):
                    if offset > len(data):  # after files that were known, more are likely to be
                        self._read_bytes = _FIRST_READ_BYTES
                    start, offset = file.start_bytes, 0
                    stop = min(max(stop, start + self._read_bytes), tree.size_bytes)
                    data = self._read(tree, start, stop)
                content = data[offset : offset + file.size_bytes]
                found = [] if is_binary(content) else self._findings.pattern.lines_in(content)
                self._findings.note(file.digest, found)
            yield file, found
