"""Writes to whole documents, defined once for a database and for a transaction."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, Unpack

from hropedb.protocol import operations as ops
from hropedb.protocol.checks import object_text
from hropedb.protocol.service import Service
from hropedb.rope.content import Kind
from hropedb.sdk.branch import Revision, ref_in
from hropedb.sdk.inputs import Data, WriteOptions, as_content, spell_out_options, split_options

R = TypeVar("R")
B = TypeVar("B")


@spell_out_options
class DocumentWrites(Generic[R, B]):
    _service: Service

    def _submit(self, operations: list[ops.Operation], key: str | None) -> R:
        raise NotImplementedError

    def _branch(self, doc: str, name: str) -> B:
        raise NotImplementedError

    def _do(
        self,
        operation: type[ops.Operation],
        doc: str,
        ref: str,
        options: WriteOptions,
        **fields: Any,
    ) -> R:
        expect, note, key = split_options(**options)
        return self._submit([operation(doc, ref, expect, note, **fields)], key)

    def create(
        self,
        doc: str,
        content: Data = "",
        *,
        kind: Kind | None = None,
        branch: str = "main",
        **options: Unpack[WriteOptions],
    ) -> B:
        """Makes a document, and returns its branch.

        A str is text, bytes and binary files are bytes, and integers are tokens, unless `kind` says
        otherwise. It takes time in proportion to the content. Raises `AlreadyExistsError` if the
        name is taken, and `InvalidInputError` for a malformed one.
        """
        self._do(
            ops.Write, doc, branch, options, content=as_content(content), kind=kind, fresh=True
        )
        return self._branch(doc, branch)

    def put(
        self,
        doc: str,
        content: Data,
        *,
        kind: Kind | None = None,
        branch: str = "main",
        **options: Unpack[WriteOptions],
    ) -> R:
        """Makes the document, or replaces the content of its `branch`. Returns the new snapshot.

        `content` and `kind` are as for `create`. Only what differs from stored content is written.
        Raises `InvalidInputError` if the document is of another kind, and `NotFoundError` if it
        lacks the branch.
        """
        return self._do(ops.Write, doc, branch, options, content=as_content(content), kind=kind)

    def append(
        self,
        doc: str,
        content: Data,
        *,
        kind: Kind | None = None,
        branch: str = "main",
        **options: Unpack[WriteOptions],
    ) -> R:
        """Makes the document, or adds to the end of its `branch`. Returns the new snapshot.

        It takes time in proportion to what is added. It takes and raises what `put` does.
        """
        data = as_content(content)
        return self._do(ops.Append, doc, branch, options, content=data, kind=kind, create=True)

    def delete(self, doc: str, *, purge: bool = False, **options: Unpack[WriteOptions]) -> None:
        """Deletes the document's branches and tags, at a write for each, and returns nothing.

        `restore` undoes that, unless `purge` is set: then its history goes too, and gc frees its
        content. Raises `NotFoundError` if there is no such document.
        """
        self._do(ops.DeleteDocument, doc, "main", options, purge=bool(purge))

    def delete_tag(self, doc: str, name: str, **options: Unpack[WriteOptions]) -> None:
        """Deletes a tag, in constant time. Raises `NotFoundError` if there is none."""
        self._do(ops.DeleteRef, doc, name, options, is_tag=True)

    def restore(self, doc: str, name: str = "main", **options: Unpack[WriteOptions]) -> R:
        """Brings back a deleted branch or tag, and with it a deleted document.

        It returns that snapshot, in constant time. Raises `NotFoundError` if it has left the undo
        window, and `AlreadyExistsError` if the name is in use.
        """
        return self._do(ops.Restore, doc, name, options)

    def set_attrs(
        self, doc: str, attrs: Mapping[str, Any], **options: Unpack[WriteOptions]
    ) -> None:
        """Sets some of a document's attributes to JSON values. None removes one; others stay.

        It makes no snapshot. Raises `NotFoundError` if there is no such document.
        """
        self._do(ops.SetAttrs, doc, "main", options, attrs=object_text(attrs, "attrs"))

    def label(
        self, doc: str, name: str, at: Revision = "main", **options: Unpack[WriteOptions]
    ) -> R:
        """Makes or moves the label `name`, and adds the move to its history, in constant time.

        `expect` is the snapshot that the label must name now: `ConflictError` if it does not.
        Raises `AlreadyExistsError` if a branch or tag has the name, and `AccessError` if the label
        is protected from this token.
        """
        ref = ref_in(self._service, doc, at)
        return self._do(ops.MoveLabel, doc, "main", options, name=name, at=ref)
