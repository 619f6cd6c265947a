"""The catalog's tables, as the migrations leave them. Every byte of a row counts.

A snapshot's key is its time and a `tie`, which is 0 unless another snapshot has that microsecond.
So each index lists its snapshots in time order, and none holds an id. `digest` is the first 16
bytes of the id. A parent is named by how much older it is, and by a `mark`: 4 bytes of its id.

A posting says that a snapshot has a term: one key and value of its meta, as a hash, or one of the
listed prefixes of its document's name, by number.
"""

from struct import iter_unpack

from sqlalchemy import TableClause, column, table

from hropedb.storage.json_terms import json_terms

DIGEST_BYTES = 16
MARK_BYTES = 4


def _table(name: str, columns: str) -> TableClause:
    return table(f"hropedb_catalog_{name}", *map(column, columns.split()))


progress = _table("progress", "store position mark scanned_to")
documents = _table("document", "number name")
authors = _table("author", "number name")
prefixes = _table("prefix", "number name")
refs = _table("ref", "doc name is_tag digest")
snapshots = _table(
    "snapshot",
    "time_us tie doc digest author terms first_gap_us first_mark second_gap_us second_mark",
)
postings = _table("posting", "term time_us tie")

CONTENTS = (documents, authors, prefixes, refs, snapshots, postings)


def digest(snapshot_id: str) -> bytes:
    return bytes.fromhex(snapshot_id[: 2 * DIGEST_BYTES])


def hash_meta(meta: str | None) -> bytes:
    return b"".join(json_terms(meta))


def split_terms(joined: bytes | None) -> list[int]:
    return [term for (term,) in iter_unpack(">q", joined)] if joined else []
