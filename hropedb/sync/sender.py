"""The calls of a sync that only read. A node is reached through a snapshot, never directly."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import accumulate
from typing import Literal, TypeVar

from hropedb import limits
from hropedb.errors import InvalidInputError, NotFoundError, UnavailableError
from hropedb.protocol.checks import check_count, check_line, check_name, check_ref_name
from hropedb.rope.tree import RopeTree
from hropedb.storage import log
from hropedb.storage.backend import Reader
from hropedb.storage.pins import Pin
from hropedb.storage.records import Document, Record, Ref, pack
from hropedb.sync import bookmarks
from hropedb.sync.compare import Comparison, NewRange, SeenNodes, expand_stored, root_of
from hropedb.sync.history import RangeWalk, divergence
from hropedb.sync.metadata import read_metadata
from hropedb.sync.peer import (
    BATCH_BYTES,
    BATCH_PIECES,
    PAGE_ITEMS,
    AccessCheck,
    AncestryQuestion,
    Copy,
    Head,
    HistoryRange,
    LogPoint,
    Metadata,
    MovedRefs,
    Node,
    Piece,
    RecipeRequest,
    SnapshotName,
    StoredRecord,
    bounded,
    whole_id,
)
from hropedb.versioning import labels
from hropedb.versioning.labels import LabelMove
from hropedb.versioning.scope import Scope
from hropedb.versioning.store import Store
from hropedb.versioning.view import View

T = TypeVar("T")

RECIPE_BYTES = 512 << 10
"""`recipes` gives none with more literal bytes than this."""

_RECIPE_PIECES = 1024
_MAX_BASES = 4
_WALK_STEPS = 20 * PAGE_ITEMS


def record_at(reader: Reader, origin: SnapshotName) -> Record | None:
    """Finds it in a deleted document too, which is how one looks while it first arrives."""
    doc = reader.document(origin.doc)
    return doc and reader.snapshot(doc, whole_id(origin.snapshot))


def head_of(view: View, doc: Document, ref: Ref) -> Head:
    record = view.head(doc, ref)
    facts = record.time_us, bytes.fromhex(record.fingerprint), record.size_bytes
    return Head(doc.name, ref.name, record.kind, ref.is_tag, record.id, *facts)


def find_head(view: View, name: str, ref_name: str) -> Head:
    doc = view.reader.document(name)
    ref = doc and view.reader.ref(doc, check_ref_name(ref_name))
    if doc and ref and ref.snapshot:
        return head_of(view, doc, ref)
    return Head(name, ref_name, doc.kind if doc else None)


class Sender:
    def __init__(self, store: Store, guard: AccessCheck | None = None) -> None:
        self._store, self._access = store, guard

    def _require(self, right: Literal["read", "write"], docs: Iterable[str]) -> None:
        for doc in set(docs):
            check_name(doc)
            if self._access:
                self._access.require(right, doc)

    def _read(self, docs: Iterable[str], work: Callable[[View], T]) -> T:
        self._require("read", docs)
        return self._store.read_transaction(work)

    def _pin(self, *names: bytes) -> Pin:
        return Pin(self._store.backend, sha256(b"\0".join(names)).digest()[:16])

    def _visible(self, prefix: str) -> Scope:
        check_line(prefix, "the prefix")
        prefix, with_name = self._access.narrow(prefix) if self._access else (prefix, False)
        return Scope(prefix, prefix[:-1] if with_name else "")

    def _settle_log(self) -> bool:
        """False for a store that takes no writes, such as a standby."""
        with suppress(UnavailableError):
            self._store.backend.settle_log()
            return True
        return False

    def log_end(self, scope: str | list[str]) -> tuple[bytes, LogPoint]:
        visible = self._visible(scope) if isinstance(scope, str) else [bounded(scope)]
        self._settle_log()

        def work(reader: Reader) -> tuple[bytes, LogPoint]:
            return sha256(pack((log.identity(reader), visible))).digest(), bookmarks.log_end(reader)

        return self._store.backend.read(work)

    def moved_since(
        self, scope: str | list[str], since: LogPoint, most: int, backwards: bool
    ) -> MovedRefs | None:
        names = set() if isinstance(scope, str) else set(bounded(scope))
        covers = self._visible(scope).covers if isinstance(scope, str) else names.__contains__
        check_count(since.position, "a position")
        asked = covers, since, min(most, bookmarks.MAX_LOG_ENTRIES), backwards
        if not self._settle_log():
            return None
        return self._read(names, lambda view: bookmarks.moved_since(view.reader, *asked))

    def metadata(self, docs: list[str]) -> Metadata:
        limits.PAGE_ITEMS.check(len(docs))
        return self._read(docs, lambda view: read_metadata(view.reader, docs))

    def label_history(self, doc: str, name: str, before_us: int | None) -> list[LabelMove]:
        before = None if before_us is None else check_count(before_us, "a time")

        def work(view: View) -> list[LabelMove]:
            document = view.document(doc, even_deleted=True)
            moves = labels.history(view.reader, document, check_ref_name(name), before, PAGE_ITEMS)
            sizes = accumulate(move.size_bytes for move in moves)
            return moves[: bisect_left(list(sizes), BATCH_BYTES) + 1]

        return self._read([doc], work)

    def heads(
        self, scope: str | list[str], after: tuple[str, str]
    ) -> tuple[list[Head], tuple[str, str] | None]:
        last_doc, last_ref = (check_line(name, "the cursor") for name in after)

        def documents(view: View) -> Iterator[Document]:
            if not isinstance(scope, str):
                yield from [view.document(name) for name in bounded(scope) if name >= last_doc]
                return
            visible = self._visible(scope)
            if last_doc and visible.covers(last_doc) and (doc := view.reader.document(last_doc)):
                yield doc
            yield from visible.documents(view.reader, last_doc, PAGE_ITEMS)

        def work(view: View) -> tuple[list[Head], tuple[str, str] | None]:
            found, steps = list[Head](), 0
            for doc in documents(view):
                start = last_ref if doc.name == last_doc else ""
                refs = view.reader.refs(doc, start, PAGE_ITEMS - steps)
                found += [head_of(view, doc, ref) for ref in refs if ref.snapshot]
                steps += len(refs) or doc.name != last_doc
                if steps >= PAGE_ITEMS:
                    return found, (doc.name, refs[-1].name if refs else "")
            return found, None

        return self._read(() if isinstance(scope, str) else scope, work)

    def find(self, refs: list[tuple[str, str]]) -> list[Head]:
        docs = [doc for doc, _ in bounded(refs)]
        return self._read(docs, lambda view: [find_head(view, *ref) for ref in refs])

    def divergence(self, questions: list[AncestryQuestion]) -> list[str | None]:
        docs = [question.doc for question in bounded(questions)]
        return self._read(docs, lambda view: [divergence(view.reader, q) for q in questions])

    def has(self, origins: list[SnapshotName]) -> list[bool]:
        docs = [origin.doc for origin in bounded(origins)]
        return self._read(docs, lambda view: [bool(record_at(view.reader, o)) for o in origins])

    def hold(self, lease: bytes, docs: list[str], renew: bool) -> None:
        limits.PAGE_ITEMS.check(len(docs))
        self._require("read", docs)
        pin = self._pin(b"lease", lease)
        if docs:
            self._store.backend.write(lambda writer: pin.hold(writer, [], docs, not renew), docs)
        else:
            pin.release()

    def history(self, ranges: list[HistoryRange]) -> tuple[list[StoredRecord], list[HistoryRange]]:
        def work(view: View) -> tuple[list[StoredRecord], list[HistoryRange]]:
            entries, steps, size = list[StoredRecord](), 0, 0
            for index, missing in enumerate(ranges):
                walk = RangeWalk(
                    view.reader, view.document(missing.doc, even_deleted=True), missing
                )
                while walk.wanted:
                    if len(entries) == PAGE_ITEMS or size > BATCH_BYTES or steps == _WALK_STEPS:
                        return entries, [walk.rest(), *ranges[index + 1 :]]
                    steps += 1
                    if record := walk.step():
                        entries.append(StoredRecord(missing.doc, record.body()))
                        size += len(entries[-1].body) + len(missing.doc)
            return entries, []

        return self._read([missing.doc for missing in bounded(ranges)], work)

    def recipes(self, requests: list[RecipeRequest]) -> list[list[Piece] | None]:
        def work(view: View) -> list[list[Piece] | None]:
            recipes, seen, size, count = list[list[Piece] | None](), SeenNodes(), 0, 0
            for request in requests:
                bases = _trees(view, request.bases[:_MAX_BASES])
                recipes.append(pieces := _recipe(view, request.origin, bases, seen))
                size += sum([len(p) for p in pieces or () if isinstance(p, bytes)])
                count += len(pieces) if pieces is not None else BATCH_PIECES // 16
                if size > BATCH_BYTES or count > BATCH_PIECES:
                    break
            return recipes

        named = (
            origin for request in bounded(requests) for origin in (request.origin, *request.bases)
        )
        return self._read((origin.doc for origin in named), work)

    def roots(self, origins: list[SnapshotName]) -> list[Node]:
        def work(view: View) -> list[Node]:
            return [root_of(*found) for found in _trees(view, origins).items()]

        return self._read([origin.doc for origin in bounded(origins)], work)

    def outline(
        self, origin: SnapshotName, level: int, offsets: list[int]
    ) -> list[tuple[bytes, list[int]]]:
        limits.PAGE_ITEMS.check(len(offsets))

        def work(view: View) -> list[tuple[bytes, list[int]]]:
            nodes = _nodes_at(view, _tree(view, origin), check_count(level, "level", 1), offsets)
            return [(n.child_fingerprints(), [c.size_bytes for c in n.children()]) for n in nodes]

        return self._read([origin.doc], work)

    def read(self, origin: SnapshotName, ranges: list[tuple[int, int]]) -> list[bytes]:
        for start, size in bounded(ranges):
            check_count(start, "a start")
            check_count(size, "a size")
        limits.SYNC_MESSAGE_BYTES.check(sum(size for _, size in ranges))

        def work(view: View) -> list[bytes]:
            tree = _tree(view, origin)
            return [tree.read(*tree.byte_range(at, at + size, "raw")) for at, size in ranges]

        return self._read([origin.doc], work)


def _trees(view: View, origins: Collection[SnapshotName]) -> dict[SnapshotName, RopeTree]:
    records = {origin: record_at(view.reader, origin) for origin in origins}
    return {origin: view.tree(record) for origin, record in records.items() if record}


def _tree(view: View, origin: SnapshotName) -> RopeTree:
    record = record_at(view.reader, origin)
    if record is None:
        raise NotFoundError(f"{origin.doc!r} has no snapshot {origin.snapshot}")
    return view.tree(record)


def _nodes_at(view: View, root: RopeTree, level: int, offsets: list[int]) -> list[RopeTree]:
    """The nodes of that level that begin at those offsets. It loads a level at a time."""
    ordered, nodes = sorted(offsets), {0: root}
    for _ in range(level, root.level):
        below = {}
        for start, node in nodes.items():
            for fingerprint, size in node.children():
                if bisect_left(ordered, start) < bisect_left(ordered, start + size):
                    below[start] = fingerprint
                start += size
        nodes = dict(zip(below, view.source.load_many(list(below.values())), strict=True))
    if level > root.level or not nodes.keys() >= set(offsets):
        raise InvalidInputError(f"no node of level {level} begins at one of those offsets")
    return [nodes[offset] for offset in offsets]


def _recipe(
    view: View, origin: SnapshotName, bases: dict[SnapshotName, RopeTree], seen: SeenNodes
) -> list[Piece] | None:
    tree, pieces, start = _tree(view, origin), list[Piece](), 0
    bases = {base: old for base, old in bases.items() if old.kind == tree.kind}
    for base, old in bases.items():
        if (shared := tree.seek(tree.lcp(old))) > start:
            pieces, start = [Copy(base, 0, shared)], shared
    if tree.size_bytes - start <= 1024:  # most appends, and too little to hold a node
        return [*pieces, tree.read(start, tree.size_bytes)]
    expand, literal_bytes = expand_stored(view.source), 0
    olds = [root_of(*base) for base in bases.items()]
    comparison = Comparison(expand, expand, seen, to_leaves=True)
    for piece in comparison.describe(root_of(origin, tree), olds, start):
        literal_bytes += piece.size_bytes if isinstance(piece, NewRange) else 0
        if literal_bytes > RECIPE_BYTES or len(pieces) == _RECIPE_PIECES:
            return None
        stop = piece.start_bytes + piece.size_bytes
        pieces.append(tree.read(piece.start_bytes, stop) if isinstance(piece, NewRange) else piece)
    return pieces
