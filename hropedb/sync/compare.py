"""Makes a recipe: describes a new tree as ranges of old ones, top down, in bounded memory.

Equal fingerprints end the descent, so the work follows the size of the change. Trees are seen only
through `Expand`, and so may be in a store, behind a server, or in a file.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple, TypeAlias

from hropedb.errors import CorruptionError
from hropedb.rope.calls import FINGERPRINT_SIZE, split_fingerprints
from hropedb.rope.tree import Child, RopeTree, Source
from hropedb.sync.peer import Copy, Node, Peer, SnapshotName

_WINDOW_NODES = 256  # new nodes that are opened at once
_MAX_OLD_NODES = 384
_SEEN_PER_LEVEL = 60_000
_NEW_RANGE_BYTES = 1 << 20

Expand: TypeAlias = Callable[[list[Node]], Iterable[list[Child]]]
"""Gives the children of each node. The nodes are of one level, and those of a tree in order."""


class NewRange(NamedTuple):
    """A range of the new tree that has to travel. It starts and stops between items."""

    start_bytes: int
    size_bytes: int


def root_of(origin: SnapshotName, tree: RopeTree) -> Node:
    return Node(origin, 0, tree.size_bytes, tree.level, tree.fingerprint)


def expand_stored(source: Source) -> Expand:
    return lambda nodes: map(RopeTree.children, source.load_many([n.fingerprint for n in nodes]))


def expand_through(peer: Peer) -> Expand:
    def expand(nodes: list[Node]) -> Iterator[list[Child]]:
        for origin, group in groupby(nodes, lambda node: node.origin):
            offsets = [node.start_bytes for node in group]
            rows = peer.outline(origin, nodes[0].level, offsets)
            if len(rows) != len(offsets) or any(
                len(joined) != len(sizes) * FINGERPRINT_SIZE for joined, sizes in rows
            ):
                raise CorruptionError(f"the outline of {origin.doc!r} arrived damaged")
            for joined, sizes in rows:
                yield list(map(Child, split_fingerprints(joined), sizes))

    return expand


class SeenNodes:
    """Where nodes first occurred in the trees described so far. A full level is cleared."""

    def __init__(self) -> None:
        self._levels: defaultdict[int, dict[bytes, Node]] = defaultdict(dict)

    def at_level(self, level: int) -> dict[bytes, Node]:
        if len(self._levels[level]) > _SEEN_PER_LEVEL:
            self._levels[level].clear()
        return self._levels[level]


class Comparison:
    """Describes one new tree. The receiver must have the old trees, and those noted in `seen`."""

    def __init__(self, new: Expand, old: Expand, seen: SeenNodes, to_leaves: bool = False) -> None:
        """Leaves are looked at only where an old tree may have them, unless `to_leaves`."""
        self._expand_new, self._expand_old = new, old
        self._seen, self._to_leaves = seen, to_leaves
        self._start_bytes = self._done_bytes = 0
        self._last_copy: Copy | None = None
        self._last_copy_at = 0
        self._unmatched_windows = 0
        self._guesses: set[SnapshotName] = set()

    def mark_as_guesses(self, olds: list[Node]) -> None:
        """These old trees may be unrelated: fetch their leaves only once a larger node matches."""
        self._guesses = {old.origin for old in olds}

    def describe(
        self, root: Node, olds: list[Node], start_bytes: int = 0
    ) -> Iterator[Copy | NewRange]:
        """The content from `start_bytes` on, in order."""
        self._start_bytes = start_bytes
        pending: Copy | NewRange | None = None
        for item in self._descend([root], olds, root.level):
            at, self._done_bytes = self._done_bytes, self._done_bytes + item.size_bytes
            if isinstance(item, Copy) and item.origin:
                self._last_copy, self._last_copy_at = item, at
            skipped = max(start_bytes - at, 0)
            if skipped >= item.size_bytes:
                continue
            extent = item.start_bytes + skipped, item.size_bytes - skipped
            piece = Copy(item.origin, *extent) if isinstance(item, Copy) else NewRange(*extent)
            if pending and _continues(pending, piece, at):
                piece = piece._replace(
                    start_bytes=pending.start_bytes,
                    size_bytes=pending.size_bytes + piece.size_bytes,
                )
            elif pending:
                yield pending
            pending = piece
        if pending:
            yield pending

    def _descend(
        self, items: list[Node | Copy], olds: list[Node], level: int
    ) -> Iterator[Node | Copy]:
        """Opens the nodes of `items`, all of that level, until each is a copy or new content."""
        while (top := max((old.level for old in olds), default=0)) > level:
            olds = self._open_old(_ends(olds, 32), top)
        items, olds = self._match(items, olds, level)
        if level == 0:
            yield from items
            return
        windows = list(_windows(items))
        for window in windows:
            nodes = [item for item in window if isinstance(item, Node)]
            count = min(8 * len(nodes) + 32, _MAX_OLD_NODES)
            near = _ends(olds, count) if len(windows) == 1 else self._nearest(olds, count)
            is_gap = level == 1 and len(nodes) == len(window) == _WINDOW_NODES
            if is_gap and self._gives_up_on_window():
                near = []
            if not nodes or (level == 1 and not near and not self._to_leaves):
                yield from window
            else:
                yield from self._descend(
                    self._open_new(window, nodes), self._open_old(near, level), level - 1
                )

    def _match(
        self, items: list[Node | Copy], olds: list[Node], level: int
    ) -> tuple[list[Node | Copy], list[Node]]:
        """Turns the nodes that the receiver has into copies. Also returns the old ones to open."""
        known: dict[bytes, Node] = {}
        for old in olds:
            known.setdefault(old.fingerprint, old)
        seen, uses = self._seen.at_level(level), Counter[bytes]()

        def match(item: Node | Copy) -> Node | Copy:
            if isinstance(item, Copy):
                return item
            if old := known.get(item.fingerprint):
                uses[old.fingerprint] += 1
                return Copy(old.origin, old.start_bytes, old.size_bytes)
            first = seen.setdefault(item.fingerprint, item)
            if first.origin != item.origin:
                return Copy(first.origin, first.start_bytes, first.size_bytes)
            if first is not item or item.start_bytes + item.size_bytes <= self._start_bytes:
                return Copy(None, first.start_bytes, first.size_bytes)
            return item

        items = list(map(match, items))
        self._guesses -= {known[fingerprint].origin for fingerprint in uses}
        guesses = self._guesses if level == 1 or (uses and len(olds) > _WINDOW_NODES // 4) else ()
        return items, _old_nodes_to_open(items, [o for o in olds if o.origin not in guesses], uses)

    def _nearest(self, olds: list[Node], count: int) -> list[Node]:
        """The old nodes around the offset that continues the last copy."""
        if len(olds) <= count:
            return olds
        copy = self._last_copy or Copy(olds[0].origin, 0, 0)
        expected = copy.start_bytes + self._done_bytes - self._last_copy_at
        closest = min(
            range(len(olds)),
            key=lambda i: (olds[i].origin != copy.origin, abs(olds[i].start_bytes - expected)),
        )
        return olds[max(closest - count // 8, 0) :][:count]

    def _gives_up_on_window(self) -> bool:
        """In a run of windows that match nothing, only the 1st, 2nd, 4th... are compared."""
        has_matched = self._done_bytes - self._last_copy_at < _NEW_RANGE_BYTES
        self._unmatched_windows = 1 if has_matched else self._unmatched_windows + 1
        return self._unmatched_windows.bit_count() != 1

    def _open_new(self, window: list[Node | Copy], nodes: list[Node]) -> list[Node | Copy]:
        children_of_each = _children_of(self._expand_new, nodes)
        opened: list[Node | Copy] = []
        for item in window:
            opened += next(children_of_each) if isinstance(item, Node) else [item]
        return opened

    def _open_old(self, olds: list[Node], level: int) -> list[Node]:
        parents = [old for old in olds if old.level == level]
        opened = [
            child for siblings in _children_of(self._expand_old, parents) for child in siblings
        ]
        return opened + [old for old in olds if old.level < level]


def _children_of(expand: Expand, nodes: list[Node]) -> Iterator[list[Node]]:
    for node, children in zip(nodes, expand(nodes) if nodes else (), strict=True):
        starts = accumulate([child.size_bytes for child in children], initial=node.start_bytes)
        yield [
            Node(node.origin, start, size, node.level - 1, fingerprint)
            for (fingerprint, size), start in zip(children, starts, strict=False)
        ]


def _old_nodes_to_open(
    items: list[Node | Copy], olds: list[Node], uses: Counter[bytes]
) -> list[Node]:
    """The old nodes not copied as often as they occur, and those that stood where a new one is."""
    starts, stops = set[tuple[SnapshotName | None, int]](), set[tuple[SnapshotName | None, int]]()
    for left, right in pairwise(items):
        if isinstance(left, Copy) and isinstance(right, Node):
            starts.add((left.origin, left.start_bytes + left.size_bytes))
        elif isinstance(left, Node) and isinstance(right, Copy):
            stops.add((right.origin, right.start_bytes))
    chosen: dict[bytes, Node] = {}
    for old in olds:
        uses[old.fingerprint] -= 1
        if (
            uses[old.fingerprint] < 0
            or (old.origin, old.start_bytes) in starts
            or (old.origin, old.start_bytes + old.size_bytes) in stops
        ):
            chosen.setdefault(old.fingerprint, old)
    return list(chosen.values())


def _ends(nodes: list[Node], count: int) -> list[Node]:
    """The first and last of them, since after a long deletion only those can still match."""
    return nodes if len(nodes) <= count else nodes[: count // 2] + nodes[-count // 2 :]


def _windows(items: list[Node | Copy]) -> Iterator[list[Node | Copy]]:
    places = [index for index, item in enumerate(items) if isinstance(item, Node)]
    cuts = [0, *places[_WINDOW_NODES::_WINDOW_NODES], len(items)]
    return (items[start:stop] for start, stop in pairwise(cuts))


def _continues(first: Copy | NewRange, second: Copy | NewRange, second_at: int) -> bool:
    if first.start_bytes + first.size_bytes != second.start_bytes:
        return False
    if isinstance(first, Copy):
        is_built = second.start_bytes + second.size_bytes <= second_at - first.size_bytes
        is_same = isinstance(second, Copy) and first.origin == second.origin
        return is_same and (first.origin is not None or is_built)
    return isinstance(second, NewRange) and first.size_bytes + second.size_bytes <= _NEW_RANGE_BYTES
