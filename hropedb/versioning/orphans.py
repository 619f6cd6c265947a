"""Tracks snapshots that a sync brought without a parent, to check that parent if it arrives.

Retention drops parents, so their absence is no fault. But log, merge and gc count on every parent
being older than its child, in whichever order the two came. Nothing else leads from a parent to
its children, so each such pair has a key: the document's number, the parent's id, the child's id.
"""

from functools import partial

from hropedb.storage import paging
from hropedb.storage.backend import EVERYTHING, Backend, Reader, Space, Writer
from hropedb.storage.records import Document, Record
from hropedb.versioning.received import check_parent

_NUMBER_BYTES, _ID_BYTES = 8, 32


def _key(doc: Document, parent: str, child: str = "") -> bytes:
    return doc.number.to_bytes(_NUMBER_BYTES) + bytes.fromhex(parent + child)


def check_parents(writer: Writer, doc: Document, record: Record) -> None:
    for snapshot in record.parents:
        if parent := writer.snapshot(doc, snapshot):
            check_parent(record, parent)
        else:
            writer.set_value(Space.ORPHANS, _key(doc, snapshot, record.id), b"")


def check_children(writer: Writer, doc: Document, record: Record) -> None:
    key = start = _key(doc, record.id)
    while (rows := writer.values(Space.ORPHANS, key, 1)) and (key := rows[0][0]).startswith(start):
        if child := writer.snapshot(doc, key[-_ID_BYTES:].hex()):
            check_parent(child, record)
        writer.set_value(Space.ORPHANS, key, None)


def forget_dropped(backend: Backend) -> None:
    def dropped(reader: Reader, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if not _has_child(reader, key)]

    def forget(writer: Writer, keys: list[bytes]) -> None:
        for key in dropped(writer, keys):  # a sync may have brought the child back
            writer.set_value(Space.ORPHANS, key, None)

    for page in paging.values(backend.read, Space.ORPHANS):
        if stale := backend.read(partial(dropped, keys=[key for key, _ in page])):
            backend.write(partial(forget, keys=stale), [EVERYTHING])


def _has_child(reader: Reader, key: bytes) -> bool:
    """The name is not kept, so that it does not outlive a purge. Listing keys does not need it."""
    doc = Document(int.from_bytes(key[:_NUMBER_BYTES]), "", None)
    return bool(reader.snapshot_keys(doc, key[-_ID_BYTES:].hex(), "", 1))
