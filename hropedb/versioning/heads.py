"""`match` and `prefix_tree`: in content order, a longest common prefix is with a neighbour."""

import threading
from array import array
from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from hropedb import forking
from hropedb.errors import CorruptionError
from hropedb.protocol.service import At, Match, Sorted
from hropedb.rope.content import KINDS, Flat, Kind, mixed_kinds
from hropedb.rope.tree import RopeTree, Source, as_tree, kind_of_content
from hropedb.storage import log, paging
from hropedb.storage.records import Document, Move, Ref
from hropedb.versioning.view import View

MAX_HEADS = 1_000_000
"""In the indexes of one connection, at about 600 bytes each."""

ReadTransaction: TypeAlias = Callable[[Callable[[View], Any]], Any]

_HEADS_PER_EMPTY_INDEX = 4  # take as much memory
_MOVES_WORTH_A_REBUILD = 4096
_LOAD_BATCH = 1024
_KEY_BYTES = 128
_RANK_SPACING = 1 << 128


def _load_all(source: Source, roots: list[bytes]) -> Iterator[RopeTree]:
    for start in range(0, len(roots), _LOAD_BATCH):
        yield from source.load_many(roots[start : start + _LOAD_BATCH])


def _key_beside(pivot: RopeTree, tree: RopeTree) -> tuple[int, int, bytes]:
    """A sort key for `tree`, with ties: where it first differs from `pivot`, and what follows."""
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
    """The branch heads of one kind under one prefix, sorted by content."""

    def __init__(self, prefix: str, kind: Kind) -> None:
        self.lock = threading.Lock()
        self._prefix, self._kind = prefix, kind
        self.moved: deque[tuple[int, str, str]] = deque()
        """The number, name and ref of each document that has moved since. A purge has no ref."""
        self.counted_size = 0
        self._clear()

    def _clear(self) -> None:
        self._is_built, self.size = False, 1
        self._order = _Order([])
        self._by_root: dict[bytes, list[_Head]] = {}
        self.by_doc_number = defaultdict[int, dict[str, _Head]](dict)

    def match(self, read_transaction: ReadTransaction, wanted: RopeTree | At) -> Match | None:
        with self.lock:
            # Both before the transaction begins, so that it sees all that the index has heard of.
            moved = {self.moved.popleft() for _ in range(len(self.moved))}
            is_built, self._is_built = self._is_built, False  # if this is interrupted, start again
            updates = [moved] if is_built else []

            def work(view: View) -> Match | None:
                tree = view.tree_at(wanted) if isinstance(wanted, At) else wanted
                # gc may have taken an old head's nodes, whose move the index has yet to hear of.
                with suppress(CorruptionError):
                    if updates:
                        self._update(view, updates.pop())
                        return self._closest(view, tree)
                self._build(view)
                return self._closest(view, tree)

            found: Match | None = read_transaction(work)
            self._is_built = True
        return found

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
                    self._add(view, doc, ref)
        self._order = _Order(sort_roots(view.source, self._by_root))

    def _update(self, view: View, moved: set[tuple[int, str, str]]) -> None:
        # All that is stale goes before anything is compared, since its nodes may be gone.
        for number, _, branch in moved:
            heads = self.by_doc_number.get(number, {})
            for name in heads.keys() & {branch} if branch else list(heads):
                self._remove(heads.pop(name))
            if not heads:
                self.by_doc_number.pop(number, None)
        for number, name, branch in moved:
            doc = view.reader.document(name) if branch else None
            is_wanted = doc and (doc.number, doc.kind) == (number, self._kind)
            ref = doc and is_wanted and view.reader.ref(doc, branch)
            if doc and ref and (root := self._add(view, doc, ref)):
                self._order.add(view.source, root)

    def _add(self, view: View, doc: Document, ref: Ref) -> bytes | None:
        """Returns the head's root, if no other head has it."""
        if ref.is_tag or ref.snapshot is None:
            return None
        root = bytes.fromhex(view.head(doc, ref).fingerprint)
        head = _Head(doc.name, ref.name, ref.snapshot, root)
        self.by_doc_number[doc.number][ref.name] = head
        self.size += 1
        insort(holders := self._by_root.setdefault(root, []), head)
        return root if len(holders) == 1 else None

    def _remove(self, head: _Head) -> None:
        holders = self._by_root[head.root]
        del holders[bisect_left(holders, head)]
        self.size -= 1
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
    """An index for each prefix and kind asked about, up to `MAX_HEADS` heads in all. Thread-safe.

    The log is read once for all of them, and each is told only of the moves under its prefix.
    """

    def __init__(self) -> None:
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._forget_all(0)

    def _forget_all(self, position: int) -> None:
        self._indexes = OrderedDict[tuple[str, Kind], _Index]()  # least recently used first
        self._prefix_lengths: set[int] = set()
        self._position, self._size = position, 0

    def _follow_log(self, view: View) -> None:
        """Starts afresh if gc has dropped unread entries, or if that is less work."""
        reader = view.reader
        if (last := reader.last_position()) == self._position:
            return
        most = _MOVES_WORTH_A_REBUILD + self._size
        if not (self._indexes and log.is_whole_since(reader, self._position)):
            self._forget_all(last)
            return
        for page in paging.changes(paging.within(reader), self._position):
            if (most := most - len(page)) < 0:
                self._forget_all(last)
                return
            for move in page:
                self._tell_indexes(move)
        self._position = last

    def _tell_indexes(self, move: Move) -> None:
        if move.doc is None:
            # One that is being built has yet to list its documents.
            told = [
                key
                for key, index in self._indexes.items()
                if move.doc_number in index.by_doc_number or index.lock.locked()
            ]
        else:
            lengths = self._prefix_lengths if move.ref and not move.is_tag else ()
            told = list({(move.doc[:length], kind) for length in lengths for kind in KINDS})
        for key in told:
            if index := self._indexes.get(key):
                index.moved.append((move.doc_number, move.doc or "", move.ref if move.doc else ""))
                if len(index.moved) > _MOVES_WORTH_A_REBUILD + index.size:
                    self._size -= self._indexes.pop(key).counted_size

    def _index(self, read_transaction: ReadTransaction, prefix: str, kind: Kind) -> _Index:
        with self._lock:
            read_transaction(self._follow_log)
            index = self._indexes.pop((prefix, kind), None) or _Index(prefix, kind)
            self._indexes[prefix, kind] = index
            self._prefix_lengths.add(len(prefix))
            return index

    def _count(self, key: tuple[str, Kind], index: _Index) -> None:
        """Notes an index's size, and drops the least recently used ones if there is too much."""
        with self._lock:
            if self._indexes.get(key) is index:
                size = index.size + _HEADS_PER_EMPTY_INDEX
                self._size, index.counted_size = self._size + size - index.counted_size, size
            while self._size > MAX_HEADS and len(self._indexes) > 1:
                self._size -= self._indexes.popitem(last=False)[1].counted_size

    def match(
        self, read_transaction: ReadTransaction, content: "Flat | RopeTree | At", prefix: str
    ) -> Match | None:
        """Of equally good heads, the first by content, then by document, then by branch."""
        wanted: RopeTree | At
        if isinstance(content, At):
            record = read_transaction(lambda view: view.resolve(content))
            wanted, kind = (
                At(record.doc, record.id, content.as_of_us and record.time_us),
                record.kind,
            )
        else:
            wanted = as_tree(content, kind := kind_of_content(content))
        index = self._index(read_transaction, prefix, kind)
        found = index.match(read_transaction, wanted)
        self._count((prefix, kind), index)
        return found
