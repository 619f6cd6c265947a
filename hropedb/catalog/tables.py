"""The catalog's tables, as the migrations leave them. Every byte of a row counts.

A snapshot's key is its time and a `tie`, which is 0 unless another snapshot has that microsecond.
So each index lists its snapshots in time order, and none holds an id. `digest` is the first 16
bytes of the id. A parent is named by how much older it is, and by a `mark`: 4 bytes of its id.

A posting says that a snapshot has a term: one key and value of its meta, as a hash, or one of the
listed prefixes of its document's name, by number.
"""

import json
from hashlib import blake2b
from struct import iter_unpack
from typing import Any

from sqlalchemy import TableClause, column, table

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


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


_decode = json.JSONDecoder(parse_float=_number).decode
_encode = json.JSONEncoder(sort_keys=True).encode


def hash_meta(meta: str | None) -> bytes:
    """The terms of a JSON object, joined. Equal JSON has equal terms: 1.0 is 1, and is not true."""
    items: dict[str, Any] = _decode(meta) if meta else {}
    return b"".join(blake2b(_encode(i).encode(), digest_size=8).digest() for i in items.items())


def split_terms(joined: bytes | None) -> list[int]:
    return [term for (term,) in iter_unpack(">q", joined)] if joined else []
