"""The calls of a sync that write. They check all that they are given.

A tree too large for one request grows as a draft: the canonical rope of the content so far, held
by a pin whose key follows from the document and the fingerprint. So any later sync finds it.
"""

from collections.abc import Callable
from functools import partial
from hashlib import sha256

from hropedb import limits
from hropedb.errors import AccessError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_count, check_line
from hropedb.protocol.operations import Caller, Write
from hropedb.rope.content import Kind, mixed_kinds
from hropedb.rope.packing import Batch
from hropedb.rope.tree import Builder, RopeTree
from hropedb.storage import pins
from hropedb.storage.backend import Reader, Writer
from hropedb.storage.nodes import shelve
from hropedb.storage.pins import Pin
from hropedb.storage.records import NO_NOTE, Document, Record, Ref, next_time, now_us, pack
from hropedb.storage.upload import Staged
from hropedb.sync import bookmarks, metadata
from hropedb.sync.history import divergence
from hropedb.sync.peer import (
    AncestryQuestion,
    Attrs,
    Bookmark,
    Copy,
    Head,
    LogPoint,
    Piece,
    RecipePart,
    Rewrite,
    SnapshotName,
    StoredRecord,
    bounded,
    mismatch,
    whole_id,
)
from hropedb.sync.sender import Sender, find_head, record_at
from hropedb.versioning import authorship, expiring, orphans, protected_labels, quotas
from hropedb.versioning.labels import LabelMove
from hropedb.versioning.received import check_note, parse_record, refusal
from hropedb.versioning.shortcuts import add_shortcuts
from hropedb.versioning.view import View


class StorePeer(Sender):
    """The `Peer` of a store in this process."""

    @property
    def _caller(self) -> Caller | None:
        return self._access.caller if self._access else None

    def _draft_pin(self, doc: str, fingerprint: bytes) -> Pin:
        return self._pin(b"draft", doc.encode(), fingerprint)

    def drafted(self, doc: str, fingerprint: bytes) -> int:
        self._require("write", [doc])
        draft = self._store.read_transaction(partial(_draft, pin=self._draft_pin(doc, fingerprint)))
        return draft.size_bytes if draft else 0

    def receive(self, parts: list[RecipePart]) -> None:
        docs = {part.doc for part in bounded(parts)}
        pieces = bounded([piece for part in parts for piece in part.pieces])
        self._require("write", docs)
        self._require("read", [p.origin.doc for p in pieces if isinstance(p, Copy) and p.origin])
        records = [_record_of(part) for part in parts]
        backend, nodes = self._store.backend, self._store.nodes

        def work(writer: Writer) -> bool:
            received = _ReceivedParts(writer, View(writer, nodes), self._caller)
            for part, record in zip(parts, records, strict=True):
                received.add(part, record, partial(self._draft_pin, part.doc, part.fingerprint))
            received.meter.settle()
            nodes.add_prepared(writer, shelve(writer, [nodes.prepare(writer, received.nodes)]))
            return writer.wants_packing()

        try:
            wants_packing = backend.write(work, docs)
        except InvalidInputError:
            for part in parts:
                if part.start_bytes:  # the fault may be in the draft, which must not be built on
                    self._draft_pin(part.doc, part.fingerprint).release()
            raise
        if wants_packing:
            self._store.packer.request()

    def move(self, lease: bytes, heads: list[Head], backfilled: list[str]) -> list[str | None]:
        docs = {head.doc for head in bounded(heads)}
        self._require("write", docs)
        checks = self._store.read_transaction(
            lambda view: [_check_move(view, head) for head in heads]
        )

        def work(writer: Writer) -> list[str | None]:
            self._pin(b"lease", lease).check(writer)
            view, outcomes = View(writer, self._store.nodes), []
            for head, (checked, fault) in zip(heads, checks, strict=True):
                current = find_head(view, head.doc, head.ref)
                if current.snapshot != checked.snapshot or current.kind != checked.kind:
                    checked, fault = _check_move(view, head)
                if not fault and current.snapshot != head.snapshot:
                    fault = _move(writer, head, self._caller)
                outcomes.append(fault)
            refused = [head.doc for head, fault in zip(heads, outcomes, strict=True) if fault]
            for name in docs.intersection([*backfilled, *refused]):
                if doc := writer.document(name):
                    writer.log_prune(doc, now_us())  # makes the catalog and gc read it again
            return outcomes

        return self._store.backend.write(work, docs)

    def merge_attrs(self, attrs: list[Attrs]) -> None:
        docs = [given.doc for given in bounded(attrs)]
        self._require("write", docs)

        def work(writer: Writer) -> None:
            for given in attrs:
                metadata.merge_attrs(writer, given, self._caller)

        self._store.backend.write(work, docs)

    def move_label(
        self, lease: bytes, doc: str, name: str, last_us: int | None, moves: list[LabelMove]
    ) -> str | None:
        self._require("write", [doc])
        for move in bounded(moves):
            whole_id(move.snapshot)

        def work(writer: Writer) -> str | None:
            self._pin(b"lease", lease).check(writer)
            return metadata.extend_label(writer, doc, name, last_us, moves, self._caller)

        return self._store.backend.write(work, [doc])

    def _bookmark_key(self, key: bytes) -> bytes:
        """No caller can touch another's."""
        return b"sync " + sha256(pack((self._caller and self._caller.token, key))).digest()

    def bookmark(self, key: bytes) -> tuple[Bookmark | None, LogPoint]:
        def work(reader: Reader) -> tuple[Bookmark | None, LogPoint]:
            if not (row := expiring.get(reader, self._bookmark_key(key))):
                return None, bookmarks.log_end(reader)
            source, target, ref_count = row
            saved = Bookmark(LogPoint(*source), LogPoint(*target), ref_count)
            return saved, bookmarks.log_end(reader)

        self._settle_log()
        return self._store.backend.read(work)

    def save_bookmark(self, key: bytes, bookmark: Bookmark) -> None:
        if self._access:
            self._access.require("write", None)
        row = self._bookmark_key(key), bookmark, bookmarks.LIFE_SECONDS
        self._store.backend.write(lambda w: expiring.put(w, *row), [expiring.lock_name(row[0])])

    def rewrite(self, write: Rewrite) -> StoredRecord:
        self._require("write", [write.doc])
        check_note(write.note)
        check_line(write.key, "the idempotency key")
        pin = self._draft_pin(write.doc, write.fingerprint)
        try:
            tree = self._store.read_transaction(partial(_draft, pin=pin))
            if tree is None or tree.fingerprint != write.fingerprint:
                raise NotFoundError(f"the content for {write.doc!r} has not all arrived")
            content = Staged(tree, [], pin)
            where = write.doc, write.branch, write.expect, write.note
            operation = Write(*where, content=content, kind=write.kind, create=write.create)
            key = self._access.admit([operation], write.key) if self._access else write.key
            record = self._store.commit([operation], key)[0]
        finally:
            pin.release()
        assert record
        return StoredRecord(record.doc, record.body())


def _draft(view: View, pin: Pin) -> RopeTree | None:
    roots = pin.roots(view.reader)
    return view.source.load(roots[0]) if roots else None


def _record_of(part: RecipePart) -> Record | None:
    if part.snapshot is None:
        return None
    record = parse_record(part.doc, part.body)
    if record.id != part.snapshot:
        raise refusal(record, f"it was sent as {part.snapshot[:12]!r}")
    if record.fingerprint != part.fingerprint.hex():
        raise refusal(record, "it was sent with the content of another")
    return record


class _ReceivedParts:
    """The parts of one request. Their new nodes gather in `nodes`, to be packed side by side."""

    def __init__(self, writer: Writer, view: View, caller: Caller | None) -> None:
        self._writer, self._view, self._caller = writer, view, caller
        self._trees: dict[SnapshotName, RopeTree] = {}
        self._drafts: dict[bytes, RopeTree] = {}
        self.nodes, self.meter = Batch(), quotas.Meter(writer)

    def add(self, part: RecipePart, record: Record | None, draft_pin: Callable[[], Pin]) -> None:
        if record and record_at(self._writer, SnapshotName(record.doc, record.id)):
            return
        if record and not part.start_bytes:
            self._add_snapshot(record, self._build(part.kind, None, part.pieces))
            return
        pin = draft_pin()
        draft = self._drafts.get(pin.key) or _draft(self._view, pin)
        drafted_bytes = draft.size_bytes if draft else 0
        if check_count(part.start_bytes, "a start") > drafted_bytes:
            raise NotFoundError(f"the start of a snapshot of {part.doc!r} has gone")
        start = draft.slice(0, draft.seek(part.start_bytes, "byte")) if draft else None
        tree = self._build(part.kind, start if part.start_bytes else None, part.pieces)
        if record:
            self._add_snapshot(record, tree)
            pin.drop(self._writer)
        elif tree.size_bytes >= drafted_bytes:  # else another sync of the same tree is ahead
            quotas.check_size(self._writer, part.doc, tree.size_bytes)
            self.nodes.add_tree(tree)
            self._drafts[pin.key] = tree
            pin.hold(self._writer, [tree.fingerprint], is_new=True)

    def _base(self, origin: SnapshotName) -> RopeTree:
        if origin not in self._trees:
            record = record_at(self._writer, origin)
            if record is None:
                raise NotFoundError(f"{origin.doc!r} has no snapshot {origin.snapshot}")
            self._trees[origin] = self._view.tree(record)
        return self._trees[origin]

    def _build(self, kind: Kind, start: RopeTree | None, pieces: list[Piece]) -> RopeTree:
        builder, so_far = Builder(kind), start or RopeTree.build(kind, b"")
        builder.feed(so_far)
        for index, piece in enumerate(pieces, 1):
            if isinstance(piece, bytes):
                builder.write(piece)
                continue
            first = check_count(piece.start_bytes, "a start")
            stop = first + check_count(piece.size_bytes, "a size")
            limits.DOCUMENT_BYTES.check(stop)
            if piece.origin is None and stop > so_far.size_bytes:
                so_far = builder.finish()
                builder = Builder(kind).feed(so_far)
            base = self._base(piece.origin) if piece.origin else so_far
            builder.feed(base, *base.byte_range(first, stop, "byte"), last=index == len(pieces))
        return builder.finish()

    def _add_snapshot(self, record: Record, tree: RopeTree) -> None:
        built = tree.kind, tree.fingerprint.hex(), tree.length, tree.size_bytes
        if built != (record.kind, record.fingerprint, record.length, record.size_bytes):
            raise refusal(record, "it does not describe the canonical tree of its content")
        doc = self._document(record)
        orphans.check_parents(self._writer, doc, record)
        orphans.check_children(self._writer, doc, record)
        self.meter.charge(doc, record, tree, lambda old: self._base(SnapshotName(old.doc, old.id)))
        self.nodes.add_tree(tree)
        self._trees[SnapshotName(record.doc, record.id)] = tree
        self._writer.add_snapshot(doc, record.id, record.body())
        add_shortcuts(self._writer, doc, record)
        authorship.record_snapshot(self._writer, doc, record.id, self._caller)
        pins.queue_for_gc(self._writer, [tree.fingerprint])

    def _document(self, record: Record) -> Document:
        """The record's document. A new one is marked deleted, to hide it until it has a branch."""
        doc = self._writer.document(record.doc)
        if doc is None:
            return self._writer.set_kind(self._writer.add_document(record.doc, record.kind), None)
        if doc.kind and doc.kind != record.kind:
            raise refusal(record, str(mixed_kinds(record.kind, doc.kind)))
        return doc


def _check_move(view: View, head: Head) -> tuple[Head, str | None]:
    """Where the ref is now, and why it can't go from there to `head`."""
    record = record_at(view.reader, head.origin)
    if record is None:
        raise NotFoundError(f"{head.doc!r} has no snapshot {head.snapshot}")
    current = find_head(view, head.doc, head.ref)
    fault = mismatch(head._replace(kind=record.kind), current)
    if current.snapshot and not fault:
        question = AncestryQuestion(head.doc, record.id, current.snapshot, current.time_us)
        return current, divergence(view.reader, question)
    return current, fault


def _move(writer: Writer, head: Head, caller: Caller | None) -> str | None:
    """Returns why not, if the ref can't be made."""
    doc, record = writer.document(head.doc), record_at(writer, head.origin)
    if doc is None or record is None:
        raise NotFoundError(f"{head.doc!r} was purged while it arrived")
    if not ((old := writer.ref(doc, head.ref)) and old.snapshot):
        try:
            protected_labels.require_right(writer, caller, doc.name, head.ref)
        except AccessError:
            return metadata.PROTECTED
    doc = doc if doc.kind else writer.set_kind(doc, record.kind)
    ref = Ref(head.ref, record.id, head.is_tag, next_time(old))
    # Before a "forward", `as_of` goes by the times of snapshots. Before a "create" it fails.
    writer.move_ref(doc, ref, "create" if head.is_tag else "forward", NO_NOTE)
    authorship.record_move(writer, doc, ref, caller)
    return None
