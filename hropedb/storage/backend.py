"""The interface that versioning uses to store things, which both backends implement.

A backend stores what it is given and applies no rules of its own. Names and keys list in the order
of their UTF-8 bytes. It raises `UnavailableError` or `CorruptionError`.
"""

from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum, IntEnum
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from hropedb.rope.content import Kind
from hropedb.storage.records import Action, Document, LastChange, Move, Note, Record, Ref

T = TypeVar("T")

Places: TypeAlias = tuple[tuple[str, str], ...]
"""Each is the name of a document, and a branch, tag or snapshot id in it."""

# A write names what it must have to itself: documents by name, or these, which no name can equal.
EVERYTHING = "\x01everything"  # waits for all other writes, and holds them off
PACKING = "\x01packing"
KEY_LOCK = "\x01key "  # followed by an idempotency key

QUOTAS_VERSION = b"quotas"
"""A setting that every commit reads, so a backend must have it at hand."""


class Space(IntEnum):
    """Small tables of bytes by key, for the layers above. A key has at most 256 bytes."""

    SETTINGS = 0
    PINS = 1
    NEW_ROOTS = 2
    IDEMPOTENCY = 3
    RETENTION = 4
    TOKENS = 5
    ORPHANS = 6
    SUMMARIES = 8
    EXPIRING = 16
    DOCUMENT_ROWS = 20
    ATTRIBUTE_INDEX = 21
    PURGED_NAMES = 22
    PROTECTED_LABELS = 23
    QUOTAS = 24
    USAGE = 25


class Search(Enum):
    PACKED = "only packs that are not loose"
    ANY = "may stop at the first likely place of each node"
    ALL = "every likely place"
    NEARBY = "every likely place that is not in a bucket"


class Shelf(NamedTuple):
    """Where a pack is in a bucket."""

    object: bytes
    start: int
    size: int


class NewPack(NamedTuple):
    """A pack to be stored. A loose one holds one commit's nodes, until it is merged with others."""

    blob: bytes
    fingerprints: bytes  # of each slot, joined
    loose: bool
    shelf: Shelf | None = None


class Location(NamedTuple):
    """A pack that probably holds wanted nodes. `hints` are pairs (index in the request, slot)."""

    pack: int
    loose: bool
    hints: "array[int]"
    blob: bytes | None  # None only if the caller said that it holds this pack


class Addition(NamedTuple):
    """To a counter: a value of `Space.USAGE`, of 8 bytes, signed and big-endian. Absent is 0."""

    key: bytes
    amount: int
    most: int = 2**63 - 1


class Reader(Protocol):
    """A read transaction: one consistent view. Its iterators are invalid once it ends."""

    @property
    def has_bucket(self) -> bool:
        """Whether sealed packs may be in an object store, where each read waits for a network."""

    def document(self, name: str) -> Document | None: ...

    def documents(self, prefix: str, after: str, limit: int) -> list[Document]:
        """Documents with that prefix, by name, from after `after`. Includes deleted ones."""

    def documents_named(self, names: list[str]) -> list[Document]:
        """Those that exist, in the same order."""

    def ref(self, doc: Document, name: str) -> Ref | None: ...

    def refs(self, doc: Document, after: str, limit: int) -> list[Ref]:
        """Branches and tags, by name, from after `after`. Includes deleted ones."""

    def live_refs(self, doc: Document, is_tag: bool, after: str, limit: int) -> list[Ref]:
        """Like `refs`, but only the tags or only the branches, and no deleted ones."""

    def last_changes(self, docs: list[Document]) -> list[LastChange]:
        """For each, the newest move of any of its refs."""

    def snapshot(self, doc: Document, snapshot_id: str) -> Record | None: ...

    def snapshot_keys(self, doc: Document, prefix: str, after: str, limit: int) -> list[str]:
        """The first 32 hex digits of ids, in order. `snapshot` and `drop_snapshots` take them."""

    def moves(self, doc: Document, ref: str, before: int | None, limit: int) -> list[Move]:
        """A ref's moves, newest first, from the one that precedes its move at position `before`."""

    def move_soon_after(self, doc: Document, later: Move, time_us: int) -> Move:
        """Like `later`, a move of its ref after that time: as early a one as a bisection finds."""

    def changed_before(
        self, before: int | None, count: int
    ) -> tuple[list[tuple[int, Document]], int]:
        """Reads about `count` entries back from a position, or from the log's end.

        Gives each document that moved in them, newest first, with the position of its newest move,
        and then the `before` to go on with, which is at most 1 at the log's start.
        """

    def changes(self, after: int, limit: int) -> list[Move]:
        """Log entries after that position, in order. None ever appears behind one already read."""

    def last_position(self) -> int:
        """The highest position that the log ever had, or 0."""

    def value(self, space: Space, key: bytes) -> bytes | None: ...

    def values_of(self, space: Space, keys: list[bytes]) -> list[bytes | None]: ...

    def values(self, space: Space, after: bytes, limit: int) -> list[tuple[bytes, bytes]]: ...

    def locate(
        self, fingerprints: bytes, search: Search, held: Collection[int] | None
    ) -> Iterator[Location]:
        """Looks up joined fingerprints. It sends no blob of a `held` pack, or of any if None."""

    def pack_numbers(self, loose: bool, after: int, limit: int) -> list[int]:
        """Oldest first. A committed pack's number is never reused, unless it was loose."""

    def pack(self, number: int) -> bytes | None: ...

    def packs(self, numbers: Sequence[int]) -> list[bytes | None]: ...

    def has_packs(self, numbers: Collection[int]) -> bool: ...

    def object_of(self, number: int) -> str:
        """The URL of the object that holds a pack, or "" if none does."""

    def shelve(self, packs: list[NewPack]) -> list[NewPack]:
        """Writes the sealed ones to the bucket, if there is one and they are worth an object.

        Give what it returns to `add_packs`, in this transaction or a later one.
        """


class Writer(Reader, Protocol):
    """A transaction, which reads its own writes. What it has not locked may change under it."""

    def savepoint(self) -> AbstractContextManager[None]:
        """Undoes its block's writes if the block raises. The block's packs may stay."""

    def add_document(self, name: str, kind: Kind) -> Document: ...

    def set_kind(self, doc: Document, kind: Kind | None) -> Document: ...

    def add_snapshot(self, doc: Document, snapshot_id: str, body: bytes) -> None:
        """Stores a snapshot's record. Storing it twice is harmless."""

    def move_ref(self, doc: Document, ref: Ref, action: Action, note: Note) -> None:
        """Sets the ref, and logs the move."""

    def log_prune(self, doc: Document, time_us: int) -> None: ...

    def skip_positions(self, last: int) -> None:
        """Makes the log go on after the position `last`. It needs the lock `EVERYTHING`."""

    def require_format(self, version: int) -> None:
        """Raises the store's format to `version`, so that older releases no longer open it."""

    def drop_snapshots(self, doc: Document, keys: Collection[str]) -> None: ...

    def drop_changes(self, positions: Collection[int]) -> None:
        """Deletes log entries. A ref's moves must be deleted oldest first."""

    def drop_ref(self, doc: Document, name: str) -> None:
        """Forgets the ref and all of its moves."""

    def drop_document(self, doc: Document) -> None:
        """Forgets the name, and its refs, moves and snapshots. Prune entries stay, nameless."""

    def set_value(self, space: Space, key: bytes, value: bytes | None) -> None: ...

    def drop_values(self, space: Space, prefix: bytes) -> None: ...

    def add_within(self, additions: Sequence[Addition]) -> bool:
        """Adds to every counter, or returns False and adds to none. It locks those that exist."""

    def add_packs(self, packs: Collection[NewPack]) -> list[int]: ...

    def drop_pack(self, number: int, fingerprints: bytes | None) -> None:
        """`fingerprints` are those it was added with, or None if damage has hidden them."""

    def wants_packing(self) -> bool:
        """Whether, with this write, there are enough loose packs to merge and compress."""


class Backend(Protocol):
    single_writer: bool
    """Whether writes run one at a time, whatever they lock."""

    catalog_location: object
    """The `Path` of the catalog's SQLite file, or the `Server` that has its PostgreSQL tables."""

    @property
    def has_bucket(self) -> bool: ...

    def read(self, work: Callable[[Reader], T]) -> T:
        """Runs `work` in a read transaction. It may be retried, and must not start another."""

    def peek(self, work: Callable[[Reader], T]) -> T:
        """Like `read`, but cheaper: each call of the reader may see a later moment."""

    def look_up(self, places: Places, work: Callable[[Reader, Places], T]) -> T:
        """Like `read`, for `work` that reads only the documents, refs and snapshots of `places`.

        It takes one round trip. Its result may be reused while nothing is committed, so every call
        must pass the same `work`.
        """

    def write(self, work: Callable[[Writer], T], locks: Collection[str] = ()) -> T:
        """Like `read`, but what `work` writes is durable on return, and undone if it raises."""

    def settle_log(self) -> None:
        """Makes every write that has returned visible to `changes` and `last_position`."""

    def collecting(self) -> AbstractContextManager[object]:
        """The lock that a gc or verify holds, across processes. A holder that dies frees it."""

    def check_keys(self) -> None:
        """Raises if damage to a key may hide rows from the listings that gc and verify go by."""

    def tidy_bucket(self) -> None:
        """Moves sealed packs there, and deletes unused objects. The caller holds `collecting`."""

    def disk_bytes(self) -> int: ...

    def compact(self) -> None: ...

    def close(self) -> None: ...
