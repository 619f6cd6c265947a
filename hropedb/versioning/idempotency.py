"""Idempotency keys, which make a retried write land once. They store no name and no content."""

from array import array
from collections.abc import Sequence
from dataclasses import fields
from hashlib import sha256
from typing import Any

import msgpack

from hropedb.errors import ConflictError
from hropedb.protocol.operations import Check, Operation
from hropedb.protocol.times import encode_time
from hropedb.rope.content import to_bytes
from hropedb.rope.tree import RopeTree
from hropedb.storage import paging
from hropedb.storage.backend import KEY_LOCK, Backend, Reader, Space, Writer
from hropedb.storage.records import Record, now_us, pack, unpack
from hropedb.storage.upload import Staged

KEY_LIFE_US = 24 * 3600 * 1_000_000

_NAMED_SNAPSHOTS = 5
_STORED_NAMES = {"remove": "Remove", "delete": "Delete"}
"""A stored digest has the name of each operation's class, as it was in release 1."""


def _plain(value: object) -> object:
    if isinstance(value, Operation):
        name = _STORED_NAMES.get(value.wire_name) or type(value).__name__
        return [name, *(getattr(value, f.name) for f in fields(value) if f.name != "caller")]
    if isinstance(value, RopeTree | Staged):
        return {"tree": (value if isinstance(value, RopeTree) else value.tree).fingerprint}
    if isinstance(value, array):
        return {value.typecode: to_bytes(value)}
    if isinstance(value, tuple):
        return list(value)
    return repr(value)


def lock_name(key: bytes) -> str:
    return KEY_LOCK + key.hex()


def _digest(operations: Sequence[Operation]) -> bytes:
    request = msgpack.packb(
        list(operations),
        default=_plain,
        strict_types=True,
        unicode_errors="surrogatepass",
        buf_size=1024,
    )
    return sha256(request).digest()[:20]


def _landed(time_us: int, results: list[Any]) -> str:
    ids = list(dict.fromkeys(result[1].hex() for result in results if result))
    shown = ", ".join(ids[:_NAMED_SNAPSHOTS]) + (", ..." if len(ids) > _NAMED_SNAPSHOTS else "")
    return f"at {encode_time(time_us)}" + (f", with the snapshots {shown}" if ids else "")


class Receipt:
    """What a commit with a key leaves behind, by which a repeat of it is recognised.

    A commit's checks are left out of that: they hold the heads that a transaction has read, which
    are the very ones that its first try has moved.
    """

    def __init__(self, key: str, operations: Sequence[Operation]) -> None:
        self._operations = operations
        self.key = sha256(key.encode()).digest()[:20]
        self._digest = _digest([op for op in operations if type(op) is not Check])

    def replay(self, reader: Reader) -> list[Record | None] | None:
        """The results of the first try, if there was one and no purge has taken them."""
        stored = reader.value(Space.IDEMPOTENCY, self.key)
        if stored is None:
            return None
        time_us, digest, results = unpack(stored, "an idempotency key")
        if now_us() - time_us > KEY_LIFE_US:
            return None
        if digest == self._digest:
            remaining = iter(results)
            results = [None if type(op) is Check else next(remaining) for op in self._operations]
        elif digest != _digest(self._operations):  # as release 1 stored it
            raise ConflictError(
                "that idempotency key was used for another write, which has landed "
                f"{_landed(time_us, results)}. This one has changed nothing"
            )
        records: list[Record | None] = []
        purged = 0
        for op, result in zip(self._operations, results, strict=True):
            doc = reader.document(op.doc)
            if result and (doc is None or doc.number != result[0]):
                purged += 1
                continue
            records.append(reader.snapshot(doc, result[1].hex()) if result and doc else None)
            if result and records[-1] is None:
                raise ConflictError("that write has landed, and retention has dropped its snapshot")
        if purged and any(records):  # doing it again would do the rest of it twice
            raise ConflictError("that write has landed, and a purge has taken part of it")
        return None if purged else records

    def keep(self, writer: Writer, records: list[Record | None]) -> None:
        results = []
        for op, record in zip(self._operations, records, strict=True):
            if type(op) is Check:
                continue
            doc = record and writer.document(record.doc)
            results.append((doc.number, bytes.fromhex(record.id)[:16]) if record and doc else None)
        writer.set_value(Space.IDEMPOTENCY, self.key, pack((now_us(), self._digest, results)))


def drop_expired(backend: Backend) -> None:
    def is_expired(value: bytes | None) -> bool:
        return value is not None and now_us() - unpack(value, "a key")[0] > KEY_LIFE_US

    def drop(keys: list[bytes]) -> None:
        def work(writer: Writer) -> None:
            for key in keys:
                if is_expired(writer.value(Space.IDEMPOTENCY, key)):
                    writer.set_value(Space.IDEMPOTENCY, key, None)

        backend.write(work, list(map(lock_name, keys)))

    for page in paging.values(backend.read, Space.IDEMPOTENCY):
        if keys := [key for key, value in page if is_expired(value)]:
            drop(keys)
