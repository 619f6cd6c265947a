"""The operations that make no snapshot: on branches, tags, labels and whole documents."""

import json

from hropedb.errors import AlreadyExistsError, ConflictError, InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_ref_name
from hropedb.rope.content import Kind, mixed_kinds
from hropedb.storage.backend import Writer
from hropedb.storage.records import Action, Document, Record, Ref, next_time
from hropedb.versioning import attributes, authorship, erasing, labels, protected_labels
from hropedb.versioning.view import View


def delete_if_bare(writer: Writer, doc: Document) -> None:
    """Marks a document as deleted once it has no branch or tag left. Labels do not count."""
    if (main := writer.ref(doc, "main")) and main.snapshot and not main.is_tag:
        return
    if not writer.live_refs(doc, False, "", 1):
        names = labels.names(writer, doc)
        if all(tag.name in names for tag in writer.live_refs(doc, True, "", len(names) + 1)):
            writer.set_kind(doc, None)


class RefWrites:
    """Inside one write transaction."""

    def __init__(self, writer: Writer, view: View) -> None:
        self.writer, self.view = writer, view

    def branch(self, op: ops.Operation, found: Document | None = None) -> tuple[Document, Ref]:
        """The operation's branch, which must be as expected. `found` saves looking up `op.doc`."""
        doc = found if found and found.kind else self.view.document(op.doc)
        ref = self.expected(doc, op)
        if ref.is_tag:
            self._refuse_label(doc, ref)
            raise InvalidInputError(f"{op.branch!r} is a tag, which never moves: fork it")
        return doc, ref

    def _refuse_label(self, doc: Document, ref: Ref) -> None:
        if labels.is_label(self.writer, doc, ref):
            raise InvalidInputError(
                f"{ref.name!r} of {doc.name!r} is a label: only `label` moves it, and only erasing "
                "the document ends it"
            )

    def expected(self, doc: Document, op: ops.Operation) -> Ref:
        ref = self.view.ref(doc, op.branch)
        if op.expect is not None and not (ref.snapshot or "").startswith(op.expect):
            raise ConflictError(
                f"{op.branch!r} of {op.doc!r} is at {ref.snapshot}, not at the expected {op.expect}"
            )
        return ref

    def move(
        self, doc: Document, ref: Ref, to: Record | None, action: Action, op: ops.Operation
    ) -> Record | None:
        if to and to.kind != doc.kind:
            raise mixed_kinds(to.kind, doc.kind or to.kind)
        moved = Ref(ref.name, to and to.id, ref.is_tag, next_time(ref))
        self._log(doc, moved, action, op)
        return to

    def _log(self, doc: Document, ref: Ref, action: Action, op: ops.Operation) -> None:
        self.writer.move_ref(doc, ref, action, op.note)
        authorship.record_move(self.writer, doc, ref, op.caller)

    def new_document(self, op: ops.Operation, kind: Kind) -> tuple[Document, Ref]:
        """Makes the document, or takes up the name of a deleted one, for its first branch."""
        if (doc := self.writer.document(op.doc)) is None:
            doc = self.writer.add_document(op.doc, kind)
        else:
            for name in labels.names(self.writer, doc)[:1]:
                if (labelled := self.view.find(doc, name).kind) != kind:
                    raise InvalidInputError(
                        f"the deleted {op.doc!r} has labels of {labelled}: erase it, to make it "
                        f"anew as {kind}"
                    )
            attributes.clear(self.writer, doc)
            doc = self.writer.set_kind(doc, kind)
        return doc, self.new_ref(doc, op.branch, False, op)

    def new_ref(self, doc: Document, name: str, is_tag: bool, op: ops.Operation) -> Ref:
        """A ref that is about to be made."""
        protected_labels.require_right(self.writer, op.caller, doc.name, name)
        old = self.writer.ref(doc, name)
        if old and old.snapshot:
            sort = labels.sort_of(self.writer, doc, old)
            raise AlreadyExistsError(f"{doc.name!r} already has a {sort} {name!r}")
        return Ref(name, None, is_tag, old.time_us if old else 0)

    def fork(self, op: ops.Fork) -> Record | None:
        doc = self.view.document(op.doc)
        if op.at is None:
            at = self.view.head(doc, self.expected(doc, op))
        else:
            if op.expect is not None:
                self.expected(doc, op)
            at = self.view.find(doc, op.at)
        return self.move(doc, self.new_ref(doc, op.name, op.is_tag, op), at, "create", op)

    def reset(self, op: ops.Reset) -> Record | None:
        doc, ref = self.branch(op)
        return self.move(doc, ref, self.view.find(doc, op.at), "reset", op)

    def remove(self, op: ops.DeleteRef) -> None:
        doc = self.view.document(op.doc)
        ref = self.expected(doc, op)
        self._refuse_label(doc, ref)
        if ref.is_tag != op.is_tag:
            raise NotFoundError(
                f"{op.doc!r} has no {'tag' if op.is_tag else 'branch'} {op.branch!r}"
            )
        self.move(doc, ref, None, "delete", op)
        delete_if_bare(self.writer, doc)

    def restore(self, op: ops.Restore) -> Record | None:
        doc = self.view.document(op.doc, even_deleted=True)
        ref = self.writer.ref(doc, op.branch)
        if ref and ref.snapshot:
            raise AlreadyExistsError(f"{op.branch!r} of {op.doc!r} is not deleted")
        before = self.writer.moves(doc, op.branch, None, 2)[1:]
        last = self.writer.snapshot(doc, before[0].snapshot or "") if before else None
        if ref is None or last is None:
            raise NotFoundError(f"{op.doc!r} has no deleted {op.branch!r} within the undo window")
        if op.expect is not None and not last.id.startswith(op.expect):
            raise ConflictError(f"{op.branch!r} was at {last.id}, not at the expected {op.expect}")
        protected_labels.require_right(self.writer, op.caller, op.doc, op.branch)
        doc = doc if doc.kind else self.writer.set_kind(doc, last.kind)
        return self.move(doc, ref, last, "create", op)

    def delete(self, op: ops.DeleteDocument) -> None:
        doc = self.view.document(op.doc, even_deleted=op.purge)
        if op.expect is not None:
            self.expected(doc, op)
        if op.purge:
            erasing.purge(self.writer, doc)
            return
        kept = labels.names(self.writer, doc)
        refs = [ref for ref in self.view.live_refs(doc) if ref.name not in kept]
        time_us = max(map(next_time, refs), default=0)  # one moment, so that it can be told later
        for ref in refs:
            self._log(doc, Ref(ref.name, None, ref.is_tag, time_us), "delete", op)
        self.writer.set_kind(doc, None)

    def label(self, op: ops.MoveLabel) -> Record:
        protected_labels.require_right(self.writer, op.caller, op.doc, check_ref_name(op.name))
        doc = self.view.document(op.doc)
        if (to := self.view.find(doc, op.branch if op.at is None else op.at)).kind != doc.kind:
            raise mixed_kinds(to.kind, doc.kind or to.kind)
        labels.move_label(self.writer, doc, op, to.id)
        return to

    def set_attrs(self, op: ops.SetAttrs) -> None:
        doc = self.view.document(op.doc)
        if op.expect is not None:
            self.expected(doc, op)
        attributes.update(self.writer, doc, json.loads(op.attrs or "{}"), op.note, op.caller)

    def check(self, op: ops.Check) -> None:
        doc = self.writer.document(op.doc)
        ref = doc and self.writer.ref(doc, op.branch)
        head = ref.snapshot if ref else None
        if (head and head[: len(op.expect or head)]) != op.expect:
            raise ConflictError(f"{op.branch!r} of {op.doc!r} has moved since it was read")
