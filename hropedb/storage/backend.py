"""The one interface between versioning and a place to keep things.

A backend stores what it is given and applies no rules of its own. Names and keys list in the order
of their UTF-8 bytes. Its failures are `UnavailableError` or `CorruptionError`.
"""

from array import array
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from hropedb.rope.content import Kind
from hropedb.storage.records import Action, Document, Move, Note, Record, Ref

T = TypeVar("T")

# A write names what it must have to itself: documents by name, or these, which no name can equal.
EVERYTHING = "\x01everything"  # waits for all other writes, and holds them off
PACKING = "\x01packing"
KEY_LOCK = "\x01key "  # followed by an idempotency key


class Space(IntEnum):
    """Small tables of bytes by key, for the layers above. A key has at most 256 bytes."""

    SETTINGS = 0
    PINS = 1
    NEW_ROOTS = 2
    IDEMPOTENCY = 3
    RETENTION = 4
    TOKENS = 5
    ORPHANS = 6


class Search(Enum):
    PACKED = "only packs that are not loose"
    ANY = "may stop at the first likely place of each node"
    ALL = "every likely place"


class NewPack(NamedTuple):
    """A loose pack is the few nodes of one commit, and waits to be packed with others."""

    blob: bytes
    fingerprints: bytes  # of each slot, joined
    loose: bool


class Location(NamedTuple):
    """Where nodes probably are: pairs (index of the fingerprint, slot). The caller checks."""

    pack: int
    loose: bool
    hints: "array[int]"
    blob: bytes | None  # None only if the caller said that it holds this pack


class Reader(Protocol):
    """One consistent view. Its iterators die with it."""

    def document(self, name: str) -> Document | None: ...

    def documents(self, prefix: str, after: str, limit: int) -> list[Document]:
        """Deleted ones too."""

    def ref(self, doc: Document, name: str) -> Ref | None: ...

    def refs(self, doc: Document, after: str, limit: int) -> list[Ref]:
        """Deleted ones too."""

    def snapshot(self, doc: Document, snapshot_id: str) -> Record | None: ...

    def snapshot_keys(self, doc: Document, prefix: str, after: str, limit: int) -> list[str]:
        """The first 32 hex digits of ids, in order. `snapshot` and `drop_snapshots` take them."""

    def moves(self, doc: Document, ref: str, before: int | None, limit: int) -> list[Move]:
        """A ref's moves, newest first, from the one that precedes its move at position `before`."""

    def changes(self, after: int, limit: int) -> list[Move]:
        """The log in order. No entry ever turns up before one that has been read."""

    def last_position(self) -> int:
        """The highest position that the log ever had, or 0."""

    def value(self, space: Space, key: bytes) -> bytes | None: ...

    def values(self, space: Space, after: bytes, limit: int) -> list[tuple[bytes, bytes]]: ...

    def locate(
        self, fingerprints: bytes, search: Search, held: Collection[int]
    ) -> Iterator[Location]:
        """Looks up joined fingerprints. `held` are packs whose blobs need not be sent."""

    def pack_numbers(self, loose: bool, after: int, limit: int) -> list[int]:
        """In order of age. The number of a committed pack that is not loose is never used again."""

    def pack(self, number: int) -> bytes | None: ...

    def has_packs(self, numbers: Collection[int]) -> bool: ...


class Writer(Reader, Protocol):
    """A transaction, which reads its own writes. What it has not locked may change under it."""

    def savepoint(self) -> AbstractContextManager[None]:
        """Undoes its block's writes if the block raises. The block's packs may stay."""

    def add_document(self, name: str, kind: Kind) -> Document: ...

    def set_kind(self, doc: Document, kind: Kind | None) -> Document: ...

    def add_snapshot(self, doc: Document, snapshot_id: str, body: bytes) -> None:
        """Does nothing new if the snapshot is there."""

    def move_ref(self, doc: Document, ref: Ref, action: Action, note: Note) -> None:
        """Sets the ref, and logs the move."""

    def log_prune(self, doc: Document, time_us: int) -> None: ...

    def drop_snapshots(self, doc: Document, keys: Collection[str]) -> None: ...

    def drop_changes(self, positions: Collection[int]) -> None:
        """Each is a prune entry, or a move of which no older move of that ref is to be kept."""

    def drop_ref(self, doc: Document, name: str) -> None:
        """Forgets the ref and all of its moves."""

    def drop_document(self, doc: Document) -> None:
        """Forgets the name, and its refs, moves and snapshots. Prune entries stay, nameless."""

    def set_value(self, space: Space, key: bytes, value: bytes | None) -> None: ...

    def add_packs(self, packs: Collection[NewPack]) -> list[int]: ...

    def drop_pack(self, number: int, fingerprints: bytes | None) -> None:
        """`fingerprints` are those it was added with, or None if damage has hidden them."""

    def wants_packing(self) -> bool:
        """Whether this write's loose packs have made a pile worth packing."""


class Backend(Protocol):
    single_writer: bool
    """Whether writes run one at a time, whatever they lock."""

    catalog_location: Path | str
    """The SQLite file, or the PostgreSQL URL, of the catalog."""

    def read(self, work: Callable[[Reader], T]) -> T:
        """`work` may run again, and must not start another transaction."""

    def write(self, work: Callable[[Writer], T], locks: Collection[str] = ()) -> T:
        """Like `read`. All of it is on disk when this returns, and none of it if `work` raises."""

    def settle_log(self) -> None:
        """Makes every write that has returned visible to `changes` and `last_position`."""

    def collecting(self) -> AbstractContextManager[object]:
        """Held by one gc or verify at a time, across processes, and freed if its holder dies."""

    def check_keys(self) -> None:
        """Raises if damage to a key may hide rows from the listings that gc and verify go by."""

    def disk_bytes(self) -> int: ...

    def compact(self) -> None: ...

    def backup(self, folder: Path) -> None: ...

    def close(self) -> None: ...
