"""Finds the hunks of a three-way merge: the regions where either side differs from the base.

Changes that overlap or touch in the base form one hunk. Where lines repeat that is not enough: a
change could be placed at any of the repeats, and the two diffs may choose differently. The same
change would then be applied twice, or two that undo each other would look unrelated. In both cases
a direct diff, from ours to theirs or from the base to the result, is shorter than the hunks add up
to. So the hunks that such a diff spans are joined into one.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from hropedb.rope.tree import Builder, RopeTree
from hropedb.versioning.alignment import Hunk
from hropedb.versioning.diff import merge_hunks


class ContentRange(NamedTuple):
    tree: RopeTree
    start_bytes: int
    stop_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.stop_bytes - self.start_bytes

    @property
    def units(self) -> int:
        tree, unit = self.tree, unit_of(self.tree)
        if self.size_bytes and self.stop_bytes == tree.size_bytes:  # a last line needs no LF
            return tree.measure(unit) - tree.rank(self.start_bytes, unit)
        return tree.rank(self.stop_bytes, unit) - tree.rank(self.start_bytes, unit)

    def equals(self, other: "ContentRange") -> bool:
        return self.size_bytes == other.size_bytes and self._root() == other._root()

    def _root(self) -> bytes:
        return self.tree.slice(self.start_bytes, self.stop_bytes).fingerprint

    def read(self) -> bytes:
        return self.tree.read(self.start_bytes, self.stop_bytes)


class ThreeWayHunk(NamedTuple):
    base: ContentRange
    ours: ContentRange
    theirs: ContentRange

    def outcome(self) -> ContentRange | None:
        """The side whose content the merge takes here, or None for a conflict."""
        if self.theirs.equals(self.base) or self.theirs.equals(self.ours):
            return self.ours
        return self.theirs if self.ours.equals(self.base) else None

    def through(self, last: "ThreeWayHunk") -> "ThreeWayHunk":
        pairs = zip(self, last, strict=True)
        return ThreeWayHunk(
            *(ContentRange(one.tree, one.start_bytes, other.stop_bytes) for one, other in pairs)
        )


def unit_of(tree: RopeTree) -> str | None:
    return None if tree.kind == "tokens" else "line"


def three_way_hunks(base: RopeTree, ours: RopeTree, theirs: RopeTree) -> list[ThreeWayHunk]:
    regions = [
        ThreeWayHunk(
            ContentRange(base, *our[:2]),
            ContentRange(ours, *our[2:]),
            ContentRange(theirs, *their[2:]),
        )
        for our, their in (
            run.spans for run in _runs(merge_hunks(base, ours), merge_hunks(base, theirs))
        )
    ]
    if len(regions) > 1:
        by_region = [Hunk(*region.ours[1:], *region.theirs[1:]) for region in regions]
        regions = _joined_where_shorter(regions, ours, theirs, by_region)
    if len(regions) > 1:
        regions = _joined_where_shorter(regions, base, *_result(ours, regions))
    return regions


class _Run(NamedTuple):
    """For each of two diffs: its hunks in a stretch, and one hunk that covers the stretch."""

    hunks: tuple[list[Hunk], list[Hunk]]
    spans: list[Hunk]


def _runs(one: list[Hunk], other: list[Hunk], same_target: bool = False) -> Iterator[_Run]:
    """Hunks that touch. If both diffs have the same target, a run lasts until they are in step."""
    pending = list(heapq.merge(((h, 0) for h in one), ((h, 1) for h in other)))[::-1]
    growth = [0, 0]
    while pending:
        start = stop = pending[-1][0].a_start
        before, hunks = growth[:], (list[Hunk](), list[Hunk]())
        while pending and (
            pending[-1][0].a_start <= stop or (same_target and growth[0] != growth[1])
        ):
            hunk, side = pending.pop()
            hunks[side].append(hunk)
            stop, growth[side] = max(stop, hunk.a_stop), hunk.b_stop - hunk.a_stop
        yield _Run(hunks, [Hunk(start, stop, start + before[s], stop + growth[s]) for s in (0, 1)])


def _result(ours: RopeTree, regions: list[ThreeWayHunk]) -> tuple[RopeTree, list[Hunk]]:
    """The merge that keeps ours in each conflict, and its hunk against the base at each region."""
    builder, by_region, done_bytes, size_bytes = Builder(ours.kind), [], 0, 0
    for region in regions:
        part = region.outcome() or region.ours
        builder.feed(ours, done_bytes, region.ours.start_bytes).feed(*part)
        start_bytes = size_bytes + region.ours.start_bytes - done_bytes
        done_bytes, size_bytes = region.ours.stop_bytes, start_bytes + part.size_bytes
        by_region.append(Hunk(*region.base[1:], start_bytes, size_bytes))
    return builder.feed(ours, done_bytes, last=True).finish(), by_region


def _joined_where_shorter(
    regions: list[ThreeWayHunk], a: RopeTree, b: RopeTree, by_region: list[Hunk]
) -> list[ThreeWayHunk]:
    """`by_region` leads from `a` to `b`, by one hunk for each region."""
    joined, done = list[ThreeWayHunk](), 0
    for run in _runs(by_region, merge_hunks(a, b), same_target=True):
        spanned = regions[done : done + len(run.hunks[0])]
        done += len(spanned)
        if len(spanned) > 1 and _is_shorter(a, b, *run.hunks):
            spanned = [spanned[0].through(spanned[-1])]
        joined += spanned
    return joined


def _is_shorter(a: RopeTree, b: RopeTree, by_region: list[Hunk], direct: list[Hunk]) -> bool:
    """Whether `direct` is. Lines replaced one for one don't count: they can't misalign repeats."""

    def sizes(hunks: list[Hunk]) -> list[tuple[int, int]]:
        pairs = [(ContentRange(a, *hunk[:2]), ContentRange(b, *hunk[2:])) for hunk in hunks]
        return [(old.units, new.units) for old, new in pairs if not old.equals(new)]

    steps = sizes(by_region)
    shifts = any(deleted != inserted for deleted, inserted in steps)
    return shifts and sum(map(sum, sizes(direct))) < sum(map(sum, steps))
