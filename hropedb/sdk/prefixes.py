"""The compressed trie of a set of snapshots."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hropedb.protocol.service import Service, Sorted
from hropedb.sdk.snapshot import Snapshot


@dataclass(eq=False)
class Prefix:
    """A prefix that two or more snapshots share, and after which they part or end."""

    length: int
    fingerprint: str
    """That of the prefix, as if it were stored alone."""
    parent: "Prefix | None" = field(repr=False)
    children: list["Prefix"] = field(repr=False)
    _order: list[int] = field(repr=False)
    _start: int = field(repr=False)
    _stop: int = field(repr=False)

    @property
    def members(self) -> list[int]:
        """The indices of the snapshots that begin with it, in depth-first order."""
        return self._order[self._start : self._stop]


@dataclass(eq=False)
class PrefixTree:
    """The prefixes that some snapshots share, from `Database.prefix_tree`."""

    snapshots: list[Snapshot]
    """In the order given. Everything else refers to them by index."""
    order: list[int]
    """Depth first: served in this order, each shared prefix is computed once."""
    shared: list[int]
    """For each place in `order`, the length shared with the snapshot before."""
    prefixes: list[Prefix]
    """Every shared prefix that is not empty, parents before children."""

    @property
    def total_length(self) -> int:
        """The lengths of all the snapshots, added up."""
        return sum(snapshot.length for snapshot in self.snapshots)

    @property
    def unique_length(self) -> int:
        """The size of the trie: what is left to compute when every shared prefix is reused."""
        return self.total_length - sum(self.shared)


def build_prefix_tree(service: Service, found: Sorted) -> PrefixTree:
    """Each run of neighbours that share at least some length is a node of the trie."""
    top = Prefix(0, "", None, [], found.order, 0, len(found.order))
    path = [top]
    for place, length in enumerate([*found.shared[1:], 0], 1):
        closed = None
        while path[-1].length > length:
            closed = path.pop()
            closed._stop = place
        if path[-1].length < length:
            start = closed._start if closed else place - 1
            below = [path[-1].children.pop()] if closed else []
            prefix = Prefix(length, found.prefixes[place], None, below, found.order, start, 0)
            path[-1].children.append(prefix)
            path.append(prefix)
    snapshots = [Snapshot(service, record) for record in found.records]
    return PrefixTree(snapshots, found.order, found.shared, list(_link(top)))


def _link(top: Prefix) -> Iterator[Prefix]:
    stack = top.children[::-1]
    while stack:
        yield (prefix := stack.pop())
        for child in reversed(prefix.children):
            child.parent = prefix
            stack.append(child)
