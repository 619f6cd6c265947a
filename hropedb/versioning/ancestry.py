"""Walks over the graph of a document's snapshots. A child is always later than its parents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from hropedb.storage.backend import Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import Document, Record
from hropedb.versioning.shortcuts import may_have_shortcuts, shortcuts_of, skip_back

_OF_OURS, _OF_THEIRS, _OF_BOTH, _BELOW_A_BASE = 1, 2, 3, 4
_REMEMBERED_SIZES = range(32, 200_000)
_MAX_BOUNDARY = 8  # a search goes on until its frontier is so small, for the next to start from


class _Ancestors(NamedTuple):
    """A snapshot's ancestors are the `inner` ones, and the `boundary` with all of its own."""

    inner: set[str]
    boundary: list[str]


_recent_heads = BoundedCache[str, _Ancestors](8)
"""Of the heads last merged into, so that merging many forks does not walk past each one again.

An id fixes a snapshot's ancestors, in any store, so these never go out of date.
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
    return _BaseSearch(reader, doc, ours, theirs, may_probe=True).run()


class _BaseSearch:
    """Walks back from both sides at once, and marks each snapshot with the sides that reach it."""

    def __init__(
        self, reader: Reader, doc: Document, ours: Record, theirs: Record, may_probe: bool
    ) -> None:
        self._reader, self._doc, self._may_probe = reader, doc, may_probe
        self._sides = {_OF_OURS: ours, _OF_THEIRS: theirs}
        self._heap: list[tuple[int, str, Record]] = []
        self._marks: dict[str, int] = {}  # of the frontier
        self._counts = Counter[int]()  # of those marks
        self._known_ours: set[str] = set()
        self._visited_ours: list[str] | None = []  # None once some have been skipped
        for mark, record in self._sides.items():
            self._reach(record.id, mark, record)

    def _reach(self, snapshot: str, mark: int, record: Record | None = None) -> None:
        if old := self._marks.get(snapshot, 0):
            self._counts[old] -= 1
        elif mark == _OF_OURS and snapshot in self._known_ours:
            return
        elif record := record or self._reader.snapshot(self._doc, snapshot):
            heappush(self._heap, (-record.time_us, snapshot, record))
        else:
            return
        self._marks[snapshot] = new = old | mark | (snapshot in self._known_ours and _OF_OURS)
        self._counts[new] += 1

    def run(self) -> list[Record]:
        bases, counts = list[Record](), self._counts
        while (is_open := self._may_meet()) or counts[_OF_BOTH]:
            is_decided = not (is_open or bases) and counts[_OF_BOTH] == 1  # the rest are below it
            if is_decided and len(self._heap) <= _MAX_BOUNDARY:
                bases = [r for _, snapshot, r in self._heap if self._marks[snapshot] == _OF_BOTH]
                break
            record = heappop(self._heap)[2]
            counts[mark := self._marks.pop(record.id)] -= 1
            if mark & _OF_OURS and self._visited_ours is not None:
                self._visited_ours.append(record.id)
            if mark == _OF_BOTH:
                bases.append(record)
                mark |= _BELOW_A_BASE
            elif mark == _OF_OURS and self._recall(record):
                continue
            elif self._heap and may_have_shortcuts(record.parents):
                if (other := self._sides.get(mark ^ _OF_BOTH)) and self._took_in(record, other):
                    return [other]
                record = self._skip(record)
            for parent in record.parents:
                self._reach(parent, mark)
        self._remember()
        return bases

    def _may_meet(self) -> bool:
        """Whether some snapshot that one side alone has reached may lead to a new base."""
        return bool(self._counts[_OF_THEIRS] and (self._counts[_OF_OURS] or self._known_ours))

    def _skip(self, record: Record) -> Record:
        """The rest of the frontier leads to nothing that is later than all of it."""
        if self._known_ours:  # those are not in the frontier
            return record
        reached = skip_back(self._reader, self._doc, record, -self._heap[0][0], over_merges=False)
        self._visited_ours = self._visited_ours if reached is record else None
        return reached

    def _recall(self, record: Record) -> bool:
        """Marks all of a snapshot's ancestors as ours at once, if they are remembered."""
        if self._known_ours or not (known := _recent_heads.pop(record.id, None)):
            return False
        self._known_ours = known.inner
        for snapshot in (*known.boundary, *(each for each in self._marks if each in known.inner)):
            self._reach(snapshot, _OF_OURS)
        return True

    def _remember(self) -> None:
        if self._visited_ours is not None:
            self._known_ours.update(self._visited_ours)
            if len(self._known_ours) in _REMEMBERED_SIZES:
                boundary = [snapshot for snapshot, mark in self._marks.items() if mark & _OF_OURS]
                self._known_ours.difference_update(boundary)
                ancestors = _Ancestors(self._known_ours, boundary)
                _recent_heads.put(self._sides[_OF_OURS].id, ancestors)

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
                if _BaseSearch(self._reader, self._doc, early, other, False).run() == [other]:
                    return True
                tried = early
        return False
