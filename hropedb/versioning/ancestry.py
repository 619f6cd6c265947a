"""Walks over the graph of a document's snapshots. A child is always later than its parents."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import TypeAlias

from hropedb.storage.backend import Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import Document, Record
from hropedb.versioning.shortcuts import may_have_shortcuts, shortcuts_of, skip_back

_OF_OURS, _OF_THEIRS, _OF_BOTH, _BELOW_A_BASE = 1, 2, 3, 4
_EXACT_STEPS = 16

_Vertex: TypeAlias = tuple[int, str, tuple[str, ...]]
"""A snapshot's time, negated, its id, and its parents."""

_vertices = BoundedCache[str, _Vertex](1 << 15)
"""Merging many forks visits the same snapshots each time. An id fixes its vertex in any store.

A search uses these only after its first steps, so that a short one sees just what gc has left.
"""


class Walk:
    """Snapshots and all their ancestors, newest first, each once. It stops at a pruned parent.

    Only the frontier is remembered: the snapshots that have been added and not yet popped.
    """

    def __init__(self, reader: Reader, doc: Document, start: Iterable[str]) -> None:
        self._reader, self._doc = reader, doc
        self._heap: list[tuple[int, str, Record]] = []
        self._queued: dict[str, int] = {}
        self.met_gap = False
        self.add(start)

    def add(self, ids: Iterable[str]) -> None:
        for snapshot in ids:
            if snapshot in self._queued:
                continue
            if found := self._reader.snapshot(self._doc, snapshot):
                self._queued[found.id] = found.time_us
                heappush(self._heap, (-found.time_us, found.id, found))
            else:
                self.met_gap = True

    @property
    def frontier(self) -> list[str]:
        return sorted(self._queued)

    def time_of(self, snapshot: str) -> int:
        """Of a snapshot in the frontier."""
        return self._queued[snapshot]

    def __bool__(self) -> bool:
        return bool(self._heap)

    def __contains__(self, snapshot: str) -> bool:
        """Whether it is in the frontier."""
        return snapshot in self._queued

    def pop(self) -> Record:
        """The next snapshot. Its parents follow only if the caller adds them."""
        record = heappop(self._heap)[2]
        del self._queued[record.id]
        return record

    def __iter__(self) -> Iterator[Record]:
        while self:
            record = self.pop()
            self.add(record.parents)
            yield record


def merge_bases(reader: Reader, doc: Document, ours: Record, theirs: Record) -> list[Record]:
    """The common ancestors that are no ancestor of another, newest first. Either may be one.

    It visits the merges since the bases, and skips the long stretches that have none.
    """
    bases = _BaseSearch(reader, doc, ours, theirs, may_probe=True).run()
    return [record for base in bases if (record := reader.snapshot(doc, base))]


class _BaseSearch:
    """Walks back from both sides at once, and marks each snapshot with the sides that reach it."""

    def __init__(
        self, reader: Reader, doc: Document, ours: Record, theirs: Record, may_probe: bool
    ) -> None:
        self._reader, self._doc, self._may_probe = reader, doc, may_probe
        self._sides = {_OF_OURS: ours, _OF_THEIRS: theirs}

    def run(self) -> list[str]:
        marks: dict[str, int] = {}  # of the frontier
        for mark, record in self._sides.items():
            marks[record.id] = marks.get(record.id, 0) | mark
        heap = sorted(set(map(_vertex, self._sides.values())))
        counts = [list(marks.values()).count(mark) for mark in range(2 * _BELOW_A_BASE)]
        bases, steps = list[str](), 0
        while (is_open := counts[_OF_OURS] and counts[_OF_THEIRS]) or counts[_OF_BOTH]:
            if not (is_open or bases) and counts[_OF_BOTH] == 1:  # any other is below this one
                return [snapshot for snapshot, mark in marks.items() if mark == _OF_BOTH]
            _, snapshot, parents = heappop(heap)
            counts[mark := marks.pop(snapshot)] -= 1
            steps += 1
            if mark == _OF_BOTH:
                bases.append(snapshot)
                mark |= _BELOW_A_BASE
            elif heap and may_have_shortcuts(parents) and (found := self._load(snapshot)):
                if (other := self._sides.get(mark ^ _OF_BOTH)) and self._took_in(found, other):
                    return [other.id]
                # The rest of the frontier leads to nothing that is later than all of it.
                parents = skip_back(self._reader, self._doc, found, -heap[0][0], False).parents
            for parent in parents:
                if old := marks.get(parent, 0):
                    counts[old] -= 1
                elif vertex := (steps > _EXACT_STEPS and _vertices.get(parent)) or self._read(
                    parent
                ):
                    heappush(heap, vertex)
                else:
                    continue
                marks[parent] = new = old | mark
                counts[new] += 1
        return bases

    def _load(self, snapshot: str) -> Record | None:
        return self._reader.snapshot(self._doc, snapshot)

    def _read(self, snapshot: str) -> _Vertex | None:
        record = self._load(snapshot)
        return record and _vertices.put(snapshot, _vertex(record))

    def _took_in(self, record: Record, other: Record) -> bool:
        """Whether one of a few ancestors of `record`, soon after `other`, descends from `other`.

        Most branches are merged soon after their last commit, and this finds that out without
        visiting the merges that have followed. It is tried once in a search.
        """
        if not (self._may_probe and shortcuts_of(self._reader, self._doc, record)):
            return False
        self._may_probe, tried = False, record
        for share in (4096, 256, 16):
            after_us = other.time_us + max(record.time_us - other.time_us, 0) // share
            early = skip_back(self._reader, self._doc, record, after_us)
            if early not in (record, tried):
                if _BaseSearch(self._reader, self._doc, early, other, False).run() == [other.id]:
                    return True
                tried = early
        return False


def _vertex(record: Record) -> _Vertex:
    return -record.time_us, record.id, record.parents
