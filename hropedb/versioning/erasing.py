"""Removing documents for good. gc then drops their content, and `compact` overwrites it."""

from hropedb.storage.backend import Backend, Reader, Writer
from hropedb.storage.records import Document
from hropedb.versioning import attributes, document_rows, feed, quotas
from hropedb.versioning.scope import Scope


def drop_document(writer: Writer, doc: Document) -> None:
    """Deletes its name, refs, moves, snapshots, attributes and labels. The caller logs that."""
    attributes.clear(writer, doc)
    quotas.forget(writer, doc)
    document_rows.drop_all(writer, doc.number)
    writer.drop_document(doc)


def purge(writer: Writer, doc: Document) -> None:
    drop_document(writer, doc)
    feed.log_purge(writer, doc)


def erase(backend: Backend, scope: Scope, after: str, limit: int, dry_run: bool) -> list[str]:
    """Purges the next `limit` documents by name, deleted ones too, in one transaction."""

    def find(reader: Reader) -> list[str]:
        return [doc.name for doc in scope.documents(reader, after, limit)]

    def purge_all(writer: Writer) -> None:
        docs = writer.documents_named(names)
        attributes.load_many(writer, docs)  # one round trip for all
        quotas.release(writer, docs)
        for doc in docs:
            purge(writer, doc)

    if (names := backend.read(find)) and not dry_run:
        backend.write(purge_all, names)
    return names
