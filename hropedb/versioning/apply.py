"""Applies operations inside a write transaction. `refs` has those that make no snapshot."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from hropedb import limits
from hropedb.errors import (
    AlreadyExistsError,
    ConflictError,
    InvalidInputError,
    MergeConflictError,
    NotFoundError,
)
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_count
from hropedb.protocol.service import At
from hropedb.protocol.trees import refuse_trees
from hropedb.rope.calls import NotCachedError
from hropedb.rope.content import (
    FLAT_TYPES,
    Flat,
    Kind,
    check_cast,
    check_fit,
    check_range,
    kind_of,
    mixed_kinds,
    to_bytes,
)
from hropedb.rope.tree import RopeTree, as_tree
from hropedb.storage import pins
from hropedb.storage.backend import Writer
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import NO_NOTE, Document, Record, Ref, now_us
from hropedb.storage.upload import Staged
from hropedb.versioning import authorship, chats, orphans
from hropedb.versioning.ancestry import merge_bases
from hropedb.versioning.bases import LONGEST, SHORTEST, Bases, samples
from hropedb.versioning.quotas import Meter
from hropedb.versioning.refs import RefWrites
from hropedb.versioning.replace import replace_unique
from hropedb.versioning.shortcuts import add_shortcuts
from hropedb.versioning.view import View

F = TypeVar("F", bound=Callable[..., Record | None])

_ID, _TIME = attrgetter("id"), attrgetter("time_us")


def choose_kind(given: Kind, asked: Kind | None, stored: Kind | None, is_empty: bool) -> Kind:
    """The kind of a write: the document's, else the one asked for, else the content's own."""
    if asked and stored and asked != stored:
        raise InvalidInputError(f"mixed kinds: the document is {stored}, not {asked}")
    if stored and not asked and not is_empty:
        check_fit(given, stored)
    return stored or asked or given


def _typed_bytes(content: Flat, asked: Kind | None, stored: Kind | None) -> tuple[Kind, bytes]:
    given = kind_of(content)
    kind = choose_kind(given, asked, stored, not content)
    if content and given != kind:
        check_cast(given, kind)
    return kind, to_bytes(content)


def _draft(op: ops.Operation, tree: RopeTree, parents: Sequence[Record], time_us: int) -> Record:
    """A snapshot that has no id yet."""
    ids, (root, length, size_bytes) = tuple(map(_ID, parents)), tree.summary()
    return Record("", op.doc, tree.kind, root.hex(), length, size_bytes, ids, time_us, op.note)


class Applier:
    admit_report: Callable[[int], None] = limits.DIFF_BYTES.check
    meter: Meter
    """Of the request that is being applied."""

    def __init__(self, writer: Writer, nodes: Nodes, bases: Bases | None = None) -> None:
        self.writer, self._nodes, self._bases = writer, nodes, bases or Bases()
        self._new_packs: list[int] = []
        self.view = View(writer, nodes, self._new_packs)
        self._refs = RefWrites(writer, self.view)

    def apply(self, op: ops.Operation) -> Record | None:
        if handler := _HANDLERS.get(type(op)):
            return handler(self, op)
        return _REF_HANDLERS[type(op)](self._refs, op)

    def _operand(self, content: Any) -> Any:
        """Stored content as a tree, and anything else as it is."""
        if type(content) is ops.Span:
            tree = self.view.tree_at(At(content.doc, content.snapshot))
            start, stop = check_range(content.start, content.stop, content.unit)
            return tree.slice(*tree.byte_range(start, stop, content.unit))
        if type(content) is Staged:
            content.pin.check(self.writer)
            self._new_packs += self._nodes.add_prepared(self.writer, content.rest)
            return self.view.source.load(content.tree.fingerprint)
        return content

    def _content(self, content: Any, asked: Kind | None, stored: Kind | None) -> RopeTree:
        given = self._operand(content)
        if isinstance(given, RopeTree):
            return as_tree(given, choose_kind(given.kind, asked, stored, False))
        return as_tree(given, choose_kind(kind_of(given), asked, stored, not given))

    def _base(self, kind: Kind, sampled: list[int], head: Record | None) -> Record | None:
        """A stored snapshot that new content is likely to repeat."""
        similar = self._bases.find(sampled)
        if not similar or similar.record == head or (head and not similar.is_close):
            return head
        doc = self.writer.document(similar.record.doc) if similar.record.kind == kind else None
        return (doc and self.writer.snapshot(doc, similar.record.id)) or head

    def _build(self, kind: Kind, data: bytes, base: Record | None) -> RopeTree:
        """Writing the base's very content again looks every node up, which repairs damage."""
        if base:
            with suppress(NotCachedError):
                old = self._nodes.cached.load(bytes.fromhex(base.fingerprint))
                tree = old.splice_bytes(0, old.size_bytes, data)
                if tree.fingerprint != old.fingerprint:
                    return tree
        return RopeTree.build(kind, data)

    def _add_snapshot(
        self, doc: Document, record: Record, tree: RopeTree, op: ops.Operation
    ) -> Record:
        """Stores `record` under the id that it hashes to, with the new nodes of its tree."""
        record, body = record.sealed()
        self.meter.charge(doc, record, tree, self.view.tree)
        self._new_packs += self._nodes.add_tree(self.writer, tree)
        self.writer.add_snapshot(doc, record.id, body)
        add_shortcuts(self.writer, doc, record)
        authorship.record_snapshot(self.writer, doc, record.id, op.caller)
        pins.queue_for_gc(self.writer, (bytes.fromhex(record.fingerprint),))
        return record

    def _commit(
        self, doc: Document, ref: Ref | None, op: ops.Operation, tree: RopeTree, *parents: Record
    ) -> Record:
        clock_us = now_us()
        time_us = max(clock_us - 1, ref.time_us if ref else 0, *map(_TIME, parents)) + 1
        record = self._add_snapshot(doc, _draft(op, tree, parents, time_us), tree, op)
        if time_us > clock_us:  # its id could be foreseen, and a sync may have brought a child
            orphans.check_children(self.writer, doc, record)
        self.writer.move_ref(doc, Ref(op.branch, record.id, False, time_us), "commit", NO_NOTE)
        return record

    def _plain_head(self, doc: Document, ref: Ref, op: ops.Operation) -> Record:
        """The head, for an operation that changes its content with no regard for a tree's index."""
        refuse_trees(op.wire_name, head := self.view.head(doc, ref))
        return head

    def _exists(self, name: str) -> bool:
        doc = self.writer.document(name)
        return doc is not None and doc.kind is not None

    def _put(
        self, op: ops.Write | ops.Append, doc: Document | None, ref: Ref | None, *head: Record
    ) -> Record:
        """Commits the operation's content as the whole of a branch. With no `doc`, makes one."""
        content, stored, sampled = op.content, doc.kind if doc else None, []
        if isinstance(content, FLAT_TYPES) and SHORTEST <= len(content) <= LONGEST:
            kind, data = _typed_bytes(content, op.kind, stored)
            base = self._base(kind, sampled := samples(content), head[0] if head else None)
            tree = self._build(kind, data, base)
        else:
            tree = self._content(content, op.kind, stored)
        if doc is None:
            doc, ref = self._refs.new_document(op, tree.kind)
        record = self._commit(doc, ref, op, tree, *head)
        self._bases.note(sampled, record)
        return record

    def _create(self, op: ops.Write | ops.Append) -> Record:
        if op.expect is not None:
            raise ConflictError(f"there is no document {op.doc!r}, and {op.expect} was expected")
        return self._put(op, None, None)

    def write(self, op: ops.Write) -> Record:
        if op.create and not self._exists(op.doc):
            return self._create(op)
        if op.fresh:
            raise AlreadyExistsError(f"the document {op.doc!r} already exists")
        doc, ref = self._refs.branch(op)
        return self._put(op, doc, ref, self._plain_head(doc, ref, op))

    def _change(self, op: ops.Operation, change: Callable[[RopeTree], RopeTree]) -> Record:
        doc, ref = self._refs.branch(op)
        head = self._plain_head(doc, ref, op)
        return self._commit(doc, ref, op, change(self.view.tree(head)), head)

    def append(self, op: ops.Append) -> Record:
        found = self.writer.document(op.doc)
        if op.create and not (found and found.kind):
            return self._create(op)
        doc, ref = self._refs.branch(op, found)
        tree = self.view.tree(head := self._plain_head(doc, ref, op))
        if op.line and tree.has_open_line():
            tree = tree.concatenate(b"\n")
        if isinstance(op.content, FLAT_TYPES):
            data = _typed_bytes(op.content, op.kind, tree.kind)[1]
            tree = tree.splice_bytes(tree.size_bytes, 0, data)
        else:
            tree = tree.concatenate(self._content(op.content, op.kind, tree.kind))
        return self._commit(doc, ref, op, tree, head)

    def patch(self, op: ops.Patch) -> Record:
        edits = op.edits
        if ops.Span in map(type, edits.inserts):
            edits = edits._replace(inserts=list(map(self._operand, edits.inserts)))
        return self._change(op, lambda tree: tree.edit(edits, op.unit))

    def replace(self, op: ops.Replace) -> Record:
        return self._change(op, lambda tree: replace_unique(tree, op.old, self._operand(op.new)))

    def merge(self, op: ops.Merge) -> Record | None:
        from hropedb.versioning.merge import merge_snapshots

        doc, ref = self._refs.branch(op)
        ours, theirs = self.view.head(doc, ref), self.view.find(doc, op.source)
        refuse_trees("merge", ours, theirs)
        if theirs.kind != ours.kind:
            raise mixed_kinds(ours.kind, theirs.kind)
        if op.resolved is not None:
            parents = {ours.id: ours, theirs.id: theirs}.values()
            return self._commit(doc, ref, op, self._content(op.resolved, None, doc.kind), *parents)
        bases = merge_bases(self.writer, doc, ours, theirs)
        if bases and bases[0].id == theirs.id:
            return ours
        if bases and bases[0].id == ours.id:
            return self._refs.move(doc, ref, theirs, "forward", op)
        try:
            if not bases:
                raise NotFoundError(
                    f"{op.branch!r} and {op.source!r} have no merge base: they never had one, or "
                    "retention dropped it. Give the merged content as `resolved`"
                )
            tree = merge_snapshots(self.view, doc, bases, ours, theirs, self.admit_report)
        except (NotFoundError, MergeConflictError):
            if not (cut := chats.cut_base(self.view, doc, bases, ours, theirs)):
                raise
            tree = merge_snapshots(self.view, doc, [cut], ours, theirs, self.admit_report)
        return self._commit(doc, ref, op, tree, ours, theirs)

    def revert(self, op: ops.Revert) -> Record:
        from hropedb.versioning.merge import revert_snapshot

        doc, ref = self._refs.branch(op)
        head, undone = self._plain_head(doc, ref, op), self.view.find(doc, op.at)
        tree = revert_snapshot(self.view, doc, head, undone, self.admit_report)
        return self._commit(doc, ref, op, tree, head)

    def append_messages(self, op: ops.AppendMessages) -> Record:
        return self.append(op.as_append())

    def pop_message(self, op: ops.PopMessage) -> Record | None:
        if op.expect is None and not self._exists(op.doc):
            return None
        doc, ref = self._refs.branch(op)
        if not (head := chats.check_is_chat(self.view.head(doc, ref))).size_bytes:
            return None
        tree = chats.without_last_message(self.view.tree(head), op.doc)
        return self._commit(doc, ref, op, tree, head)

    def replace_messages(self, op: ops.ReplaceMessages) -> Record:
        return self._change(op, lambda t: chats.replace_messages(t, op.start, op.stop, op.lines))

    def fork_chat(self, op: ops.ForkChat) -> Record | None:
        doc = self.view.document(op.doc)
        head = self.view.head(doc, self._refs.expected(doc, op))
        refuse_trees("fork at a message", head)
        whole = self.view.tree(head)
        turns = whole.slice(0, whole.seek(check_count(op.messages, "messages"), "line"))
        start = chats.last_snapshot_within(self.view, doc, head, turns)
        if not start or start.size_bytes != turns.size_bytes:  # no snapshot ends at that turn
            cut = _draft(op, turns, [start] if start else [], head.time_us)
            start = self._add_snapshot(doc, cut, turns, op)
            orphans.check_children(self.writer, doc, start)
            return self._refs.move(
                doc, self._refs.new_ref(doc, op.name, False, op), start, "create", op
            )
        self._refs.move(doc, self._refs.new_ref(doc, op.name, False, op), start, "create", op)
        if op.note == NO_NOTE:
            return start
        on_fork = ops.Operation(op.doc, op.name, None, op.note, op.caller)
        return self._commit(doc, self.view.ref(doc, op.name), on_fork, turns, start)


_HANDLERS: dict[type, Callable[[Applier, Any], Record | None]] = {
    ops.Write: Applier.write,
    ops.Append: Applier.append,
    ops.Patch: Applier.patch,
    ops.Replace: Applier.replace,
    ops.Revert: Applier.revert,
    ops.AppendMessages: Applier.append_messages,
    ops.PopMessage: Applier.pop_message,
    ops.ReplaceMessages: Applier.replace_messages,
    ops.ForkChat: Applier.fork_chat,
    ops.Merge: Applier.merge,
}
_REF_HANDLERS: dict[type, Callable[[RefWrites, Any], Record | None]] = {
    ops.MoveLabel: RefWrites.label,
    ops.SetAttrs: RefWrites.set_attrs,
    ops.Fork: RefWrites.fork,
    ops.Reset: RefWrites.reset,
    ops.DeleteRef: RefWrites.remove,
    ops.Restore: RefWrites.restore,
    ops.DeleteDocument: RefWrites.delete,
    ops.Check: RefWrites.check,
}


def handles(operation: type[ops.Operation]) -> Callable[[F], F]:
    """Registers a function of another module, which takes the applier and the operation."""

    def register(handler: F) -> F:
        _HANDLERS[operation] = handler
        return handler

    return register
