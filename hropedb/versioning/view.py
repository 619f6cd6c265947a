"""One transaction's view of a store: from names to snapshots, and from snapshots to trees."""

import heapq
from collections.abc import Collection, Iterable, Iterator

from hropedb.errors import CorruptionError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_name, is_id
from hropedb.protocol.service import At
from hropedb.rope.tree import RopeTree, Source
from hropedb.storage import paging
from hropedb.storage.backend import Reader
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Document, Record, Ref


class View:
    """Its trees can be read only while the transaction lasts."""

    __slots__ = ("_nodes", "_source", "_uncommitted", "reader")

    def __init__(self, reader: Reader, nodes: Nodes, uncommitted: Collection[int] = ()) -> None:
        self.reader, self._nodes, self._uncommitted = reader, nodes, uncommitted
        self._source: Source | None = None

    @property
    def source(self) -> Source:
        if self._source is None:
            self._source = self._nodes.source(self.reader, self._uncommitted)
        return self._source

    def tree(self, record: Record) -> RopeTree:
        return self.source.load(bytes.fromhex(record.fingerprint))

    def tree_at(self, at: At) -> RopeTree:
        return self.tree(self.resolve(at))

    def document(self, name: str, even_deleted: bool = False) -> Document:
        doc = self.reader.document(check_name(name))
        if doc is None or not (doc.kind or even_deleted):
            raise NotFoundError(f"there is no document {name!r}")
        return doc

    def live_refs(self, doc: Document) -> Iterator[Ref]:
        return (ref for ref in paging.refs(paging.within(self.reader), doc) if ref.snapshot)

    def ref(self, doc: Document, name: str) -> Ref:
        ref = self.reader.ref(doc, name)
        if ref is None or ref.snapshot is None:
            raise NotFoundError(f"{doc.name!r} has no branch or tag {name!r}")
        return ref

    def head(self, doc: Document, ref: Ref) -> Record:
        record = self.reader.snapshot(doc, ref.snapshot or "")
        if record is None:
            raise CorruptionError(
                f"snapshot {ref.snapshot}, {ref.name!r} of {doc.name!r}, is missing"
            )
        return record

    def resolve(self, at: At) -> Record:
        return self.find(self.document(at.doc), at.ref, at.as_of_us)

    def find(self, doc: Document, ref: str, as_of_us: int | None = None) -> Record:
        if ref != "main" and is_id(ref):
            record = self._by_id(doc, ref.lower())
            return record if as_of_us is None else self._first_parent_at(doc, record, as_of_us, ref)
        if as_of_us is None:
            return self.head(doc, self.ref(doc, ref))
        return self._as_of(doc, ref, as_of_us)

    def _by_id(self, doc: Document, prefix: str) -> Record:
        keys = [prefix] if len(prefix) >= 32 else self.reader.snapshot_keys(doc, prefix, "", 2)
        if len(keys) > 1:
            raise InvalidInputError(f"{prefix} begins the ids of several snapshots of {doc.name!r}")
        record = self.reader.snapshot(doc, keys[0]) if keys else None
        if record is None:
            raise NotFoundError(f"{doc.name!r} has no snapshot {prefix}")
        return record

    def _as_of(self, doc: Document, ref: str, time_us: int) -> Record:
        """By the log of moves, and where that has expired, by first parents."""
        move = None
        for move in paging.moves(paging.within(self.reader), doc, ref):
            if move.time_us <= time_us:
                break
        if move is None:
            raise NotFoundError(f"{doc.name!r} has no branch or tag {ref!r}")
        if move.snapshot is None or (move.action == "create" and move.time_us > time_us):
            raise NotFoundError(f"{ref!r} of {doc.name!r} did not exist at that time")
        record = self._by_id(doc, move.snapshot)
        return (
            record if move.time_us <= time_us else self._first_parent_at(doc, record, time_us, ref)
        )

    def _first_parent_at(self, doc: Document, record: Record, time_us: int, ref: str) -> Record:
        while record.time_us > time_us:
            parent = self.reader.snapshot(doc, record.parents[0]) if record.parents else None
            if parent is None:
                raise NotFoundError(f"{ref!r} of {doc.name!r} has no snapshot that old")
            record = parent
        return record


class Walk:
    """Snapshots and all their ancestors, newest first, each once. It stops at a pruned parent.

    A child is always later than its parents, so only the frontier need be remembered.
    """

    def __init__(self, reader: Reader, doc: Document, start: Iterable[str]) -> None:
        self._reader, self._doc = reader, doc
        self._heap: list[tuple[int, str, Record]] = []
        self._queued: set[str] = set()
        self.met_gap = False
        self.add(start)

    def add(self, ids: Iterable[str]) -> None:
        for snapshot in ids:
            if snapshot in self._queued:
                continue
            if found := self._reader.snapshot(self._doc, snapshot):
                self._queued.add(found.id)
                heapq.heappush(self._heap, (-found.time_us, found.id, found))
            else:
                self.met_gap = True

    @property
    def frontier(self) -> list[str]:
        return sorted(self._queued)

    def __bool__(self) -> bool:
        return bool(self._heap)

    def __contains__(self, snapshot: str) -> bool:
        """Whether it is in the frontier."""
        return snapshot in self._queued

    def pop(self) -> Record:
        """The next snapshot. Its parents follow only if the caller adds them."""
        record = heapq.heappop(self._heap)[2]
        self._queued.remove(record.id)
        return record

    def __iter__(self) -> Iterator[Record]:
        while self:
            record = self.pop()
            self.add(record.parents)
            yield record


def merge_bases(reader: Reader, doc: Document, a: str, b: str) -> list[Record]:
    """The common ancestors that are no ancestor of another, newest first. Either may be one."""
    of_a, of_b, below_a_base = 1, 2, 4
    marks = {a: of_a, b: of_b} if a != b else {a: of_a | of_b}
    walk, bases = Walk(reader, doc, marks), []
    while any(not marks[snapshot] & below_a_base for snapshot in walk.frontier):
        record = walk.pop()
        mark = marks.pop(record.id)
        if mark == of_a | of_b:
            bases.append(record)
            mark |= below_a_base
        for parent in record.parents:
            marks[parent] = marks.get(parent, 0) | mark
        walk.add(record.parents)
    return bases
