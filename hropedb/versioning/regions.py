"""Finds the rough regions in which two trees differ, without reading what they share.

Nodes are aligned by fingerprint, a level at a time, and only those left over are opened. That fails
in repetitive content: a node there equals many others, and after an edit the cuts may never fall
back into step. Such content is walked instead, from each difference to the next.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from hropedb.rope.content import Kind, whole_items
from hropedb.rope.tree import RopeTree
from hropedb.versioning.alignment import Budget, Hunk, common_prefix, starts_item

FLAT_BYTES = 16 << 20
"""The most of each side that is compared in memory at once."""

_MAX_OPENED = 1 << 14  # nodes of one region and level
_NODE_SYMBOLS = 12  # a node costs about as much as so many lines
_ANCHOR_BYTES = 64
_WINDOWS_BYTES = (1 << 12, 1 << 16, 1 << 22)
_SUSPECT_BYTES = 1 << 10


def fits_flat(region: Hunk) -> bool:
    return max(region.a_size, region.b_size) <= FLAT_BYTES


def changed_regions(a: RopeTree, b: RopeTree, budget: Budget) -> list[Hunk]:
    """In bytes, and between items. Everything outside them is equal."""
    if a.fingerprint == b.fingerprint:
        return []
    whole = Hunk(0, a.size_bytes, 0, b.size_bytes)
    finder = _Finder(a, b, budget)
    if not (a.level and b.level):
        return list(finder.unopened(whole))
    regions = list(finder.descend(_Row.below([a], 0), _Row.below([b], 0)))
    # Content that is dropped in one place and added in another may be one repeat taken for another.
    least_cost = sum(abs(region.b_size - region.a_size) for region in regions)
    if least_cost - abs(whole.b_size - whole.a_size) < 2 * _SUSPECT_BYTES:
        return regions
    walked = []
    for region in finder.walk(whole):
        walked.append(region)
        if (least_cost := least_cost - region.a_size - region.b_size) <= 0:
            return regions
    return walked


def common_extent(a: RopeTree, b: RopeTree, region: Hunk) -> int:
    """The bytes, of whole items, with which both sides of the region begin."""
    near = _windows(a, b, region, _WINDOWS_BYTES[0])
    size = common_prefix(*near, a.kind)
    if size < min(map(len, near)) or size == min(region.a_size, region.b_size):
        return size
    # Slices are canonical trees, so that what they share is cut alike.
    return a.slice(*region[:2]).lcp(b.slice(*region[2:]), "byte")


def _windows(a: RopeTree, b: RopeTree, region: Hunk, size_bytes: int) -> tuple[bytes, bytes]:
    old = a.read(region.a_start, min(region.a_start + size_bytes, region.a_stop))
    new = b.read(region.b_start, min(region.b_start + size_bytes, region.b_stop))
    return old[: whole_items(old, a.kind)], new[: whole_items(new, a.kind)]


class _Row(NamedTuple):
    """Neighbouring nodes of one level, not yet loaded. `offsets` has their end too."""

    level: int
    fingerprints: list[bytes]
    offsets: list[int]
    places: list[tuple[RopeTree, int]]

    @staticmethod
    def below(parents: list[RopeTree], start_bytes: int) -> "_Row":
        families = [parent.children() for parent in parents]
        children = [child for family in families for child in family]
        return _Row(
            parents[0].level - 1,
            [child.fingerprint for child in children],
            list(accumulate([child.size_bytes for child in children], initial=start_bytes)),
            [
                (p, i)
                for p, family in zip(parents, families, strict=True)
                for i in range(len(family))
            ],
        )

    def part(self, start: int, stop: int) -> "_Row":
        level, fingerprints, offsets, places = self
        return _Row(level, fingerprints[start:stop], offsets[start : stop + 1], places[start:stop])

    def opened(self) -> "_Row":
        return _Row.below([parent.child(index) for parent, index in self.places], self.offsets[0])

    @property
    def is_repetitive(self) -> bool:
        return len(self.fingerprints) > 8 + 2 * len(set(self.fingerprints))


class _Finder:
    def __init__(self, a: RopeTree, b: RopeTree, budget: Budget) -> None:
        self._a, self._b, self._budget = a, b, budget

    def descend(self, a: _Row, b: _Row) -> Iterator[Hunk]:
        if a.level != b.level:
            yield from self._open(a, b)
            return
        for hunk in self._budget.align(a.fingerprints, b.fingerprints):
            yield from self._open(a.part(*hunk[:2]), b.part(*hunk[2:]))

    def _open(self, a: _Row, b: _Row) -> Iterator[Hunk]:
        region = Hunk(a.offsets[0], a.offsets[-1], b.offsets[0], b.offsets[-1])
        level = max(a.level, b.level)
        count = sum(len(row.places) for row in (a, b) if row.level == level)
        if not (a.places and b.places):
            yield region
        elif a.is_repetitive or b.is_repetitive:
            yield from self.walk(region)
        elif level and count <= _MAX_OPENED and self._budget.spend(count * 24 * _NODE_SYMBOLS):
            yield from self.descend(
                *(row.opened() if row.level == level else row for row in (a, b))
            )
        else:
            yield from self.unopened(region)

    def unopened(self, region: Hunk) -> Iterator[Hunk]:
        return iter([region]) if fits_flat(region) else self.walk(region)

    def walk(self, rest: Hunk) -> Iterator[Hunk]:
        while True:
            extent = common_extent(self._a, self._b, rest)
            rest = rest.without(extent, 0)
            cost = 1 if extent < _WINDOWS_BYTES[0] else 16
            step = (
                rest.a_size and rest.b_size and self._budget.spend(hunks=cost) and self._step(rest)
            )
            if not step:
                break
            yield step
            rest = Hunk(step.a_stop, rest.a_stop, step.b_stop, rest.b_stop)
        if rest.a_size or rest.b_size:
            yield rest.without(0, self._common_end(rest))

    def _step(self, rest: Hunk) -> Hunk | None:
        """From the start of `rest` to the nearest place at which the two sides agree again."""

        def least_cost(skip: tuple[int, int]) -> tuple[int, int]:
            uneven = abs(rest.a_size - skip[0] - rest.b_size + skip[1])
            return sum(skip) + uneven, uneven

        for size_bytes in _WINDOWS_BYTES:
            if not self._budget.spend(size_bytes // 16):
                break
            old, new = _windows(self._a, self._b, rest, size_bytes)
            kind = self._a.kind
            skips = [*_anchors(old, new, kind), *((x, y) for y, x in _anchors(new, old, kind))]
            if skips:
                x, y = min(skips, key=least_cost)
                return Hunk(0, x, 0, y).moved(rest.a_start, rest.b_start)
        return None

    def _common_end(self, region: Hunk) -> int:
        a, b = self._a, self._b
        a_stop, b_stop = a.rank(region.a_stop), b.rank(region.b_stop)

        def differs(items: int) -> bool:
            old = a.slice(a.seek(a_stop - items), region.a_stop)
            return old.fingerprint != b.slice(b.seek(b_stop - items), region.b_stop).fingerprint

        most = min(a_stop - a.rank(region.a_start), b_stop - b.rank(region.b_start))
        bound = 1
        while bound < most and not differs(bound):
            bound *= 64
        items = bisect_left(range(1, min(bound, most) + 1), True, key=differs)
        return region.a_stop - a.seek(a_stop - items)


def _anchors(probed: bytes, other: bytes, kind: Kind) -> Iterator[tuple[int, int]]:
    """Offsets from which both go on alike for a while. `probed` is tried at ever longer strides."""
    at, farthest = 0, len(probed) - _ANCHOR_BYTES
    while at <= farthest:
        probe = probed[at : at + _ANCHOR_BYTES]
        if starts_item(probed, at, kind) and (found := other.find(probe)) >= 0:
            if not starts_item(other, found, kind):
                found += -found % 4
            for offset in (found, at):
                if other.startswith(probe, offset):
                    yield at, offset
                    farthest = min(farthest, 2 * (at + offset) + _ANCHOR_BYTES)
        at += 1 + at // 4
        while not starts_item(probed, at, kind):
            at += 1
