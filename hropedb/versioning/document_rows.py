"""Rows that belong to one document, beside its refs and snapshots.

A key is the document's number, one letter for the table, and the table's own key. So one range
holds all of a document's rows, and a purge deletes that range. docs/format.md lists the tables.
"""

from enum import Enum
from hashlib import sha256

from hropedb.storage.backend import Reader, Space, Writer

_NUMBER_BYTES = 5
_ID_DIGITS = 32


class Table(bytes, Enum):
    ATTRIBUTES = b"a"
    EXPIRED_MOVES = b"e"
    LABEL_HISTORY = b"h"
    LABEL_NAMES = b"l"
    MOVE_TOKENS = b"m"
    SHORTCUTS = b"s"
    SNAPSHOT_TOKENS = b"t"

    def key(self, doc_number: int, own_key: bytes = b"") -> bytes:
        return doc_number.to_bytes(_NUMBER_BYTES) + self + own_key

    def get(self, reader: Reader, doc_number: int, own_key: bytes = b"") -> bytes | None:
        return reader.value(Space.DOCUMENT_ROWS, self.key(doc_number, own_key))

    def set(self, writer: Writer, doc_number: int, own_key: bytes, value: bytes | None) -> None:
        writer.set_value(Space.DOCUMENT_ROWS, self.key(doc_number, own_key), value)

    def scan(
        self, reader: Reader, doc_number: int, prefix: bytes, after: bytes, limit: int
    ) -> list[tuple[bytes, bytes]]:
        """The rows whose own key is `prefix` and then more than `after`, keyed by that rest."""
        start = self.key(doc_number, prefix)
        rows = reader.values(Space.DOCUMENT_ROWS, start + after, limit)
        return [(key[len(start) :], value) for key, value in rows if key.startswith(start)]


def ref_key(name: str) -> bytes:
    return sha256(name.encode()).digest()[:16]


def snapshot_key(snapshot_id: str) -> bytes:
    return bytes.fromhex(snapshot_id[:_ID_DIGITS])


def time_key(time_us: int) -> bytes:
    """Sorts as the time does. Any time before 1970 counts as 1970."""
    return max(time_us, 0).to_bytes(8)


def drop_of_snapshots(writer: Writer, doc_number: int, snapshot_ids: list[str]) -> None:
    """Deletes the rows that describe those snapshots."""
    tables = Table.SHORTCUTS, Table.SNAPSHOT_TOKENS
    keys = [table.key(doc_number, snapshot_key(each)) for table in tables for each in snapshot_ids]
    drop(writer, keys)


def drop_of_ref(writer: Writer, doc_number: int, name: str) -> None:
    for table in (Table.EXPIRED_MOVES, Table.MOVE_TOKENS):
        writer.drop_values(Space.DOCUMENT_ROWS, table.key(doc_number, ref_key(name)))


def drop(writer: Writer, keys: list[bytes]) -> None:
    """Deletes those of the rows that exist."""
    for key, value in zip(keys, writer.values_of(Space.DOCUMENT_ROWS, keys), strict=True):
        if value is not None:
            writer.set_value(Space.DOCUMENT_ROWS, key, None)


def drop_all(writer: Writer, doc_number: int) -> None:
    writer.drop_values(Space.DOCUMENT_ROWS, doc_number.to_bytes(_NUMBER_BYTES))
