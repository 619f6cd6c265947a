"""What a store records about documents, apart from their content."""

import threading
import time
import zlib
from hashlib import sha256
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import msgpack

from hropedb.errors import CorruptionError
from hropedb.rope.content import KINDS, Kind
from hropedb.storage.bounded_cache import BoundedCache

FORMAT_VERSION = 2
"""The newest that this release reads. A store is of format 1 until a write needs more."""

Action: TypeAlias = Literal["commit", "create", "reset", "forward", "delete", "prune", "attrs"]
ACTIONS: tuple[Action, ...] = get_args(Action)


def now_us() -> int:
    return time.time_ns() // 1000


class _Packer(threading.local):
    def __init__(self) -> None:
        self.pack = msgpack.Packer(buf_size=4096).pack


_packer = _Packer()


def pack(value: object) -> bytes:
    packed: bytes = _packer.pack(value)
    return packed


def unpack(data: bytes, what: str) -> Any:
    try:
        return msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise CorruptionError(f"{what} is damaged") from None


def with_checksum(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(4)


def checked(row: bytes, what: str) -> bytes:
    """Strips the checksum that `with_checksum` added. Raises `CorruptionError` if it is wrong."""
    if zlib.crc32(body := row[:-4]).to_bytes(4) != row[-4:]:
        raise CorruptionError(f"{what} is damaged")
    return body


class Document(NamedTuple):
    """`number` is never used again. `kind` is None once deleted, while that can still be undone."""

    number: int
    name: str
    kind: Kind | None


class Note(NamedTuple):
    """Who made a change, and why. `meta` is a JSON object, as text."""

    author: str | None = None
    message: str | None = None
    meta: str | None = None


NO_NOTE = Note()


class Ref(NamedTuple):
    """A branch or tag, as of its last move. `snapshot` is None if that move deleted it."""

    name: str
    snapshot: str | None
    is_tag: bool
    time_us: int
    is_label: bool = False
    """Set only in listings: the store keeps a label as a tag."""


def next_time(ref: Ref | None) -> int:
    """The time of a ref's next move: now, or just after its last move if the clock is behind."""
    return max(now_us(), ref.time_us + 1 if ref else 0)


class LastChange(NamedTuple):
    """A document's newest entry in the log. Both are 0 if it has none."""

    position: int
    time_us: int


class Move(NamedTuple):
    """An entry of the change log: `ref` went to `snapshot`.

    The action "prune" has no ref. It says that snapshots of the document were dropped, and `doc` is
    None if the whole document was. The last three fields are kept elsewhere, and set by the feed.
    """

    position: int
    doc_number: int
    doc: str | None
    ref: str
    is_tag: bool
    action: Action
    snapshot: str | None
    time_us: int
    note: Note
    token: str | None = None
    is_label: bool = False
    is_purge: bool = False


_records = BoundedCache[tuple[str, bytes], "Record"](1024)


class Record(NamedTuple):
    """A snapshot. Its time is later than that of each parent, so time order is ancestry order."""

    id: str
    doc: str
    kind: Kind
    fingerprint: str
    length: int
    size_bytes: int
    parents: tuple[str, ...]
    time_us: int
    note: Note

    def body(self) -> bytes:
        """The stored form: all but the id and the document."""
        return pack(
            (
                KINDS.index(self.kind),
                bytes.fromhex(self.fingerprint),
                self.length,
                self.size_bytes,
                list(map(bytes.fromhex, self.parents)),
                self.time_us,
                *self.note,
            )
        )

    def sealed(self) -> "tuple[Record, bytes]":
        """This record with the id that it hashes to, and its body."""
        stored = self.doc, self.body()
        return _records.put(stored, Record(snapshot_id(*stored), *self[1:])), stored[1]

    @staticmethod
    def from_body(doc: str, body: bytes, id_prefix: str) -> "Record":
        """Decodes a stored record, whose id must begin as its key says."""
        record = _records.get((doc, body))
        snapshot = record.id if record else snapshot_id(doc, body)
        if not snapshot.startswith(id_prefix):
            raise CorruptionError(f"snapshot {id_prefix} of {doc!r} is damaged")
        return record or _records.put((doc, body), _decode(snapshot, doc, body))


def _decode(snapshot: str, doc: str, body: bytes) -> Record:
    kind, root, length, size, parents, time_us, *note = unpack(body, "a snapshot")
    ids = tuple(map(bytes.hex, parents))
    return Record(snapshot, doc, KINDS[kind], root.hex(), length, size, ids, time_us, Note(*note))


def snapshot_id(doc: str, body: bytes) -> str:
    return sha256(doc.encode() + b"\0" + body).hexdigest()
