"""The differences between two trees: rough regions first, then their lines, then their items."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import accumulate

from hropedb import limits
from hropedb.rope.content import Edit, Kind, decode, mixed_kinds
from hropedb.rope.tree import RopeTree
from hropedb.versioning.alignment import Budget, Hunk, differing_part, located
from hropedb.versioning.regions import changed_regions, common_extent, fits_flat

_CHANCE_ITEMS = 12  # a shorter match between two larger changes is taken for a coincidence
_NEAR_BYTES = 16 << 10


def diff(
    a: RopeTree, b: RopeTree, unit: str | None = None, limit: limits.Limit = limits.DIFF_BYTES
) -> list[Edit]:
    """Edits that turn `a` into `b`, each applying to the result of the one before."""
    if a.kind != b.kind:
        raise mixed_kinds(a.kind, b.kind)
    a_length = a.measure(unit)
    hunks = line_hunks(a, b) if unit == "line" else item_hunks(a, b)
    limit.check(sum(hunk.b_size for hunk in hunks))
    edits = []
    for a_start, a_stop, b_start, b_stop in hunks:
        stop = a_length if a_stop == a.size_bytes else a.rank(a_stop, unit)
        insert = decode(b.read(b_start, b_stop), b.kind)
        edits.append(Edit(b.rank(b_start, unit), stop - a.rank(a_start, unit), insert))
    return edits


def item_hunks(a: RopeTree, b: RopeTree) -> list[Hunk]:
    """In bytes, each as narrow as whole characters, bytes or tokens allow."""
    budget = Budget()
    regions = changed_regions(a, b, budget)
    return _joined(_refined(a, b, regions, partial(_narrow, kind=a.kind, budget=budget)))


def line_hunks(a: RopeTree, b: RopeTree, near_bytes: int = 0) -> list[Hunk]:
    """In bytes, each of whole lines on both sides."""
    budget = Budget()
    regions = _whole_lines(a, b, _gathered(changed_regions(a, b, budget), near_bytes))
    return _joined(_refined(a, b, regions, partial(_by_line, budget=budget)))


def merge_hunks(a: RopeTree, b: RopeTree) -> list[Hunk]:
    """In bytes, by line or token: as short as can be, and placed whatever the nodes' cuts."""
    if a.kind != "tokens":
        return _as_late_as_possible(a, b, line_hunks(a, b, _NEAR_BYTES), "line")
    budget = Budget()
    regions = _gathered(changed_regions(a, b, budget), _NEAR_BYTES)
    hunks = _joined(_refined(a, b, regions, partial(_by_token, budget=budget)))
    return _as_late_as_possible(a, b, hunks, None)


def _gathered(regions: list[Hunk], near_bytes: int) -> list[Hunk]:
    """Makes one of regions that are near, since a node between them may match the wrong repeat."""
    gathered = regions[:1]
    for region in regions[1:]:
        last = gathered[-1]
        if region.a_start - last.a_stop < near_bytes and fits_flat(last.through(region)):
            gathered[-1] = last.through(region)
        else:
            gathered.append(region)
    return gathered


def _refined(
    a: RopeTree, b: RopeTree, regions: list[Hunk], refine: Callable[[bytes, bytes], Iterable[Hunk]]
) -> Iterator[Hunk]:
    for region in regions:
        if region.a_size and region.b_size and fits_flat(region):
            for hunk in refine(a.read(*region[:2]), b.read(*region[2:])):
                yield hunk.moved(region.a_start, region.b_start)
        else:
            yield region


def _as_late_as_possible(
    a: RopeTree, b: RopeTree, hunks: list[Hunk], unit: str | None
) -> list[Hunk]:
    """Slides each insertion and deletion down, so that no cut between nodes decides its place."""
    slid: list[Hunk] = []
    a_stop, b_stop = a.size_bytes, b.size_bytes
    for hunk in reversed(hunks):
        if not (hunk.a_size and hunk.b_size):
            extent = common_extent(a, b, Hunk(hunk.a_start, a_stop, hunk.b_start, b_stop))
            distance = a.seek(a.rank(hunk.a_start + extent, unit), unit) - hunk.a_start
            hunk = hunk.moved(distance, distance)
        slid.append(hunk)
        a_stop, b_stop = hunk.a_start, hunk.b_start
    return _joined(reversed(slid))


def _joined(hunks: Iterable[Hunk]) -> list[Hunk]:
    """Makes one of hunks that touch."""
    joined: list[Hunk] = []
    for hunk in hunks:
        if joined and joined[-1].a_stop == hunk.a_start:
            joined[-1] = joined[-1].through(hunk)
        elif hunk.a_size or hunk.b_size:
            joined.append(hunk)
    return joined


def _starts_line(tree: RopeTree, offset_bytes: int) -> bool:
    return offset_bytes == 0 or tree.read(offset_bytes - 1, offset_bytes) == b"\n"


def _whole_lines(a: RopeTree, b: RopeTree, regions: list[Hunk]) -> list[Hunk]:
    """Widens each region into the equal content around it, but not past its neighbours."""
    widened: list[Hunk] = []
    for index, region in enumerate(regions):
        before = regions[index - 1].a_stop if index else 0
        after = regions[index + 1].a_start if index + 1 < len(regions) else a.size_bytes
        start = max(a.seek(a.rank(region.a_start, "line"), "line"), before)
        stop = region.a_stop
        if stop < after and not (_starts_line(a, stop) and _starts_line(b, region.b_stop)):
            stop = min(a.seek(a.rank(stop, "line") + 1, "line"), after)
        wide = region.without(start - region.a_start, region.a_stop - stop)
        if widened and widened[-1].a_stop >= start:
            wide = widened.pop().through(wide)
        widened.append(wide)
    return widened


def _by_line(a: bytes, b: bytes, budget: Budget) -> Iterable[Hunk]:
    if not budget.spend(2 * (a.count(b"\n") + b.count(b"\n"))):
        return [Hunk(0, len(a), 0, len(b))]
    lines = [BytesIO(side).readlines() for side in (a, b)]
    offsets = [list(accumulate(map(len, side), initial=0)) for side in lines]
    return located(budget.align(*lines), *offsets)


def _by_token(a: bytes, b: bytes, budget: Budget) -> Iterable[Hunk]:
    if not budget.spend((len(a) + len(b)) // 4):
        return [differing_part(a, b, "tokens")]
    (a_tokens, a_offsets), (b_tokens, b_offsets) = _items(a, "tokens"), _items(b, "tokens")
    return located(budget.align(a_tokens, b_tokens), a_offsets, b_offsets)


def _narrow(a: bytes, b: bytes, kind: Kind, budget: Budget, by_line: bool = True) -> Iterator[Hunk]:
    part = differing_part(a, b, kind)
    a, b = a[part.a_start : part.a_stop], b[part.b_start : part.b_stop]
    hunks: Iterable[Hunk] = [Hunk(0, len(a), 0, len(b))]
    if a and b and by_line and kind != "tokens":
        hunks = (
            hunk.moved(lines.a_start, lines.b_start)
            for lines in _by_line(a, b, budget)
            for hunk in _narrow(a[slice(*lines[:2])], b[slice(*lines[2:])], kind, budget, False)
        )
    elif a and b and budget.spend((len(a) + len(b)) // (4 if kind == "tokens" else 1)):
        (a_items, a_offsets), (b_items, b_offsets) = _items(a, kind), _items(b, kind)
        hunks = located(_without_coincidences(budget.align(a_items, b_items)), a_offsets, b_offsets)
    return (hunk.moved(part.a_start, part.b_start) for hunk in hunks)


def _items(data: bytes, kind: Kind) -> tuple[Sequence[Hashable], Sequence[int]]:
    """The items, and the offset of each and of the end."""
    if kind == "tokens":
        return memoryview(data).cast("I"), range(0, len(data) + 1, 4)
    if kind == "bytes" or data.isascii():
        return data, range(len(data) + 1)
    text = data.decode()
    return text, list(accumulate(map(len, map(str.encode, text)), initial=0))


def _without_coincidences(hunks: list[Hunk]) -> list[Hunk]:
    kept: list[Hunk] = []
    for hunk in hunks:
        while kept and hunk.a_start - (last := kept[-1]).a_stop < min(
            _CHANCE_ITEMS, last.a_size + last.b_size, hunk.a_size + hunk.b_size
        ):
            hunk = kept.pop().through(hunk)
        kept.append(hunk)
    return kept
