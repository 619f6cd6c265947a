"""Writes to whole documents, defined once for a database and for a transaction."""

from typing import Generic, TypeVar, Unpack

from hropedb.protocol import operations as ops
from hropedb.rope.content import Kind
from hropedb.sdk.inputs import Data, WriteOptions, as_content, split_options

R = TypeVar("R")
B = TypeVar("B")


class DocumentWrites(Generic[R, B]):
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
        **fields: object,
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
        """Makes a document. A str is text, bytes and files are bytes, and integers are tokens."""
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
        """Makes the document, or replaces the content of its branch."""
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
        """Makes the document, or adds to the end of its branch."""
        data = as_content(content)
        return self._do(ops.Append, doc, branch, options, content=data, kind=kind, create=True)

    def delete(self, doc: str, *, purge: bool = False, **options: Unpack[WriteOptions]) -> None:
        """Deletes every branch and tag. With `purge` there is no undo, and gc erases it."""
        self._do(ops.DeleteDocument, doc, "main", options, purge=bool(purge))

    def delete_tag(self, doc: str, name: str, **options: Unpack[WriteOptions]) -> None:
        self._do(ops.DeleteRef, doc, name, options, is_tag=True)

    def restore(self, doc: str, name: str = "main", **options: Unpack[WriteOptions]) -> R:
        """Brings back a deleted branch or tag, and with it a deleted document."""
        return self._do(ops.Restore, doc, name, options)
