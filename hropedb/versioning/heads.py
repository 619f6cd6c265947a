"""Contents in sorted order, where what shares the longest prefix with one lies next to it."""

import threading
from array import array
from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from hropedb import forking
from hropedb.errors import CorruptionError
from hropedb.protocol.service import At, Match, Sorted
from hropedb.rope.content import Flat, Kind, mixed_kinds
from hropedb.rope.tree import RopeTree, Source, as_tree, kind_of_content
from hropedb.storage import log, paging
from hropedb.storage.records import Document, Ref
from hropedb.versioning.view import View

MAX_INDEXES = 16

_LOAD_BATCH = 1024
_KEY_BYTES = 128
_RANK_SPACING = 1 << 128


def _load_all(source: Source, roots: list[bytes]) -> Iterator[RopeTree]:
    for start in range(0, len(roots), _LOAD_BATCH):
        yield from source.load_many(roots[start : start + _LOAD_BATCH])


def _key_beside(pivot: RopeTree, tree: RopeTree) -> tuple[int, int, bytes]:
    """Sorts as `tree` does, up to ties: by where it leaves `pivot`, then by how it goes on."""
    side, shared_bytes = tree.compare(pivot), tree.lcp(pivot, "byte")
    following = tree.read(shared_bytes, min(shared_bytes + _KEY_BYTES, tree.size_bytes))
    if tree.kind == "tokens":
        (tokens := array("I", following)).byteswap()
        following = tokens.tobytes()
    return side, -side * shared_bytes, following


def sort_roots(source: Source, roots: Iterable[bytes]) -> list[bytes]:
    """The distinct fingerprints, by content. A quicksort in which one round settles most trees."""
    ordered, pending = [], [list(dict.fromkeys(roots))]
    while pending:
        group = pending.pop()
        if len(group) < 2:
            ordered += group
            continue
        pivot = source.load(min(group))
        keys = [_key_beside(pivot, tree) for tree in _load_all(source, group)]
        ties = groupby(sorted(zip(keys, group, strict=True), reverse=True), itemgetter(0))
        pending += ([root for _, root in tied] for _, tied in ties)
    return ordered


def sort_snapshots(view: View, ats: Iterable[At], block_size: int) -> Sorted:
    records = list(map(view.resolve, ats))
    if not records:
        return Sorted([], [], [], [])
    holders = defaultdict[bytes, list[int]](list)
    for index, record in enumerate(records):
        if record.kind != records[0].kind:
            raise mixed_kinds(records[0].kind, record.kind)
        holders[bytes.fromhex(record.fingerprint)].append(index)
    order = [index for root in sort_roots(view.source, holders) for index in holders[root]]
    shared, prefixes = [0], [RopeTree.build(records[0].kind, b"").fingerprint.hex()]
    for before, tree in pairwise(view.tree(records[index]) for index in order):
        shared.append(length := tree.lcp(before) // block_size * block_size)
        prefixes.append(tree.slice(0, tree.seek(length)).fingerprint.hex())
    return Sorted(records, order, shared, prefixes)


class _Order:
    """Roots sorted by content. Their ranks let them be removed after gc has taken their nodes."""

    def __init__(self, roots: list[bytes]) -> None:
        self.roots = roots
        self._spread_ranks()

    def _spread_ranks(self) -> None:
        self._ranks = {root: place * _RANK_SPACING for place, root in enumerate(self.roots)}

    def _place(self, source: Source, tree: RopeTree) -> int:
        return bisect_left(self.roots, 0, key=lambda root: source.load(root).compare(tree))

    def add(self, source: Source, root: bytes) -> None:
        place = self._place(source, source.load(root))
        around = [self._ranks[other] for other in self.roots[max(place - 1, 0) : place + 1]]
        self.roots.insert(place, root)
        if len(around) < 2:
            self._ranks[root] = sum(around) + (_RANK_SPACING if place else -_RANK_SPACING)
        elif around[1] - around[0] > 1:
            self._ranks[root] = sum(around) // 2
        else:
            self._spread_ranks()

    def remove(self, root: bytes) -> None:
        del self.roots[bisect_left(self.roots, self._ranks[root], key=self._ranks.__getitem__)]
        del self._ranks[root]

    def closest(self, source: Source, tree: RopeTree) -> tuple[bytes, int]:
        """The first of the roots that share the most with `tree`, and how much that is."""

        def shared(root: bytes) -> int:
            return source.load(root).lcp(tree)

        place = self._place(source, tree)
        most = max(map(shared, self.roots[max(place - 1, 0) : place + 1]))
        if place and shared(self.roots[place - 1]) == most:
            place = bisect_left(self.roots, most, hi=place - 1, key=shared)
        return self.roots[place], most


class _Head(NamedTuple):
    doc: str
    branch: str
    snapshot: str
    root: bytes


class _Index:
    """The branch heads of one kind under one prefix, as of a position in the change log."""

    def __init__(self, prefix: str, kind: Kind) -> None:
        self.lock = threading.Lock()
        self._prefix, self._kind = prefix, kind
        self._clear()

    def _clear(self) -> None:
        self._position: int | None = None
        self._order = _Order([])
        self._by_root: dict[bytes, list[_Head]] = {}
        self._by_doc_number = defaultdict[int, dict[str, _Head]](dict)

    def match(self, view: View, tree: RopeTree) -> Match | None:
        position, self._position = self._position, None  # if this is interrupted, start again
        if position is not None:
            # On PostgreSQL a move may reach the log only after gc has taken the old head's nodes.
            with suppress(CorruptionError):
                if self._catch_up(view, position):
                    return self._closest(view, tree)
        self._build(view)
        return self._closest(view, tree)

    def _closest(self, view: View, tree: RopeTree) -> Match | None:
        if not self._by_root:
            return None
        root, length = self._order.closest(view.source, tree)
        head = self._by_root[root][0]
        return Match(head.doc, head.branch, length, head.snapshot)

    def _build(self, view: View) -> None:
        self._clear()
        for doc in paging.documents(paging.within(view.reader), self._prefix):
            if doc.kind == self._kind:
                for ref in view.live_refs(doc):
                    self._note(view, doc, ref)
        self._order = _Order(sort_roots(view.source, self._by_root))
        self._position = view.reader.last_position()

    def _catch_up(self, view: View, position: int) -> bool:
        """False if the log no longer tells the whole story, or building afresh is quicker."""
        reader = view.reader
        if (last := reader.last_position()) != position:
            if position < log.floor(reader) or not 0 < last - position < 4096 + len(self._by_root):
                return False
            # All that is stale goes before anything is compared, since its nodes may be gone.
            for name, branch in self._forget_moved(view, position):
                doc = reader.document(name)
                ref = doc and doc.kind == self._kind and reader.ref(doc, branch)
                if doc and ref and (root := self._note(view, doc, ref)):
                    self._order.add(view.source, root)
        self._position = last
        return True

    def _forget_moved(self, view: View, position: int) -> set[tuple[str, str]]:
        moved = set()
        for page in paging.changes(paging.within(view.reader), position):
            for move in page:
                if move.doc is None:
                    for head in self._by_doc_number.pop(move.doc_number, {}).values():
                        self._forget(head)
                elif move.ref and move.doc.startswith(self._prefix):
                    moved.add((move.doc, move.ref))
                    if old := self._by_doc_number.get(move.doc_number, {}).pop(move.ref, None):
                        self._forget(old)
        return moved

    def _note(self, view: View, doc: Document, ref: Ref) -> bytes | None:
        """Returns the head's root, if no other head has it."""
        if ref.is_tag or ref.snapshot is None:
            return None
        root = bytes.fromhex(view.head(doc, ref).fingerprint)
        head = _Head(doc.name, ref.name, ref.snapshot, root)
        self._by_doc_number[doc.number][ref.name] = head
        insort(holders := self._by_root.setdefault(root, []), head)
        return root if len(holders) == 1 else None

    def _forget(self, head: _Head) -> None:
        holders = self._by_root[head.root]
        del holders[bisect_left(holders, head)]
        if not holders:
            del self._by_root[head.root]
            self._order.remove(head.root)


def match_document(
    view: View, name: str, content: "Flat | RopeTree | At", best: Match | None
) -> Match | None:
    """The best of one document's heads, which has no index, or `best` if that is better."""
    doc = view.reader.document(name)
    given = view.tree_at(content) if isinstance(content, At) else content
    if doc is None or doc.kind is None or kind_of_content(given) != doc.kind:
        return best
    wanted = as_tree(given, doc.kind)
    heads = [(ref.name, view.head(doc, ref)) for ref in view.live_refs(doc) if not ref.is_tag]
    found = [Match(name, branch, view.tree(head).lcp(wanted), head.id) for branch, head in heads]
    return max([*found, best] if best else found, key=lambda match: match.length, default=None)


class Heads:
    """Thread-safe. It keeps an index for each of the prefixes and kinds last asked about."""

    def __init__(self) -> None:
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._indexes = OrderedDict[tuple[str, Kind], _Index]()

    def _index(self, prefix: str, kind: Kind) -> _Index:
        with self._lock:
            index = self._indexes.pop((prefix, kind), None) or _Index(prefix, kind)
            self._indexes[prefix, kind] = index
            if len(self._indexes) > MAX_INDEXES:
                self._indexes.popitem(last=False)
            return index

    def match(
        self,
        read_transaction: Callable[[Callable[[View], Any]], Any],
        content: "Flat | RopeTree | At",
        prefix: str,
    ) -> Match | None:
        """Of equally good heads, the first by content, then by document, then by branch."""
        wanted: RopeTree | At
        if isinstance(content, At):
            record = read_transaction(lambda view: view.resolve(content))
            wanted, kind = At(record.doc, record.id), record.kind
        else:
            wanted = as_tree(content, kind := kind_of_content(content))
        index = self._index(prefix, kind)

        def work(view: View) -> Match | None:
            return index.match(view, view.tree_at(wanted) if isinstance(wanted, At) else wanted)

        with index.lock:  # before the transaction begins, so that no view is older than the index
            found: Match | None = read_transaction(work)
        return found
