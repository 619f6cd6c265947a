"""The one interface under the SDK. A `Store` offers it in process, and a client over HTTP.

Every call names the documents that it touches, and a snapshot id means nothing without its
document, so that access can be decided from the arguments alone.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, NamedTuple, Protocol, TypeVar

from hropedb.protocol.operations import Operation
from hropedb.rope.content import Edit, Flat, Kind
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Move, Record, Ref

T = TypeVar("T")


class At(NamedTuple):
    """A snapshot by branch, tag, id or id prefix; with a time, what that branch held then."""

    doc: str
    ref: str = "main"
    as_of_us: int | None = None


class Page(NamedTuple, Generic[T]):
    """`cursor` gets the next page, and is None after the last. A page may be short, or empty."""

    items: list[T]
    cursor: str | None


class DocInfo(NamedTuple):
    name: str
    kind: Kind


class Stream(NamedTuple):
    """Close `chunks`, or read them all, to release what is being read."""

    record: Record
    size_bytes: int
    chunks: Generator[bytes, None, None]


class Query(NamedTuple):
    """Snapshots that meet every condition. Each key of `meta`, a JSON object, must be equal."""

    doc: str | None = None
    prefix: str = ""
    author: str | None = None
    since_us: int | None = None
    until_us: int | None = None  # exclusive
    meta: str | None = None


class Match(NamedTuple):
    """The head that has the longest common prefix with some content, and that prefix's length."""

    doc: str
    branch: str
    length: int
    snapshot: str


class Sorted(NamedTuple):
    """Snapshots in the order of their content, which is the depth-first order of their trie."""

    records: list[Record]  # in the order asked for
    order: list[int]
    shared: list[int]  # items that order[i] has in common with order[i - 1]; 0 for the first
    prefixes: list[str]  # the fingerprint of each of those common prefixes


@dataclass(frozen=True)
class Retention:
    """What gc keeps. A snapshot stays if either `keep_last` or `max_age` holds it."""

    keep_last: int | None = None
    """From each branch and tag, this many snapshots back."""
    max_age: timedelta | None = None
    max_idle: timedelta | None = None
    """A branch other than main that has not moved for this long is deleted."""
    undo_window: timedelta | None = None
    """How long a reset or deletion can be undone: 7 days, unless this or a shorter prefix says."""


@dataclass(frozen=True)
class Stats:
    documents: int
    branches: int
    tags: int
    snapshots: int
    logical_bytes: int
    """The size of every snapshot, added up."""
    unique_bytes: int
    """The same, with shared leaves counted once, before compression."""
    disk_bytes: int | None
    """Of the whole store, so None for a prefix."""


@dataclass(frozen=True)
class Problem:
    description: str
    snapshots: list[tuple[str, str]]
    """The (document, id) of those that can't be read whole because of it."""


@dataclass(frozen=True)
class VerifyReport:
    snapshots: int
    nodes: int
    problems: list[Problem]


@dataclass(frozen=True)
class GcReport:
    """What was dropped, or would be. The bytes are of nodes, before compression."""

    branches: int
    snapshots: int
    nodes: int
    freed_bytes: int


class Service(Protocol):
    """A `unit` of None counts items. `read` and `stream` also take "raw": any byte offsets."""

    def commit(
        self, operations: Sequence[Operation], key: str | None = None
    ) -> list[Record | None]:
        """For each operation, the snapshot at which it left its ref, if any."""

    def resolve(self, at: At) -> Record: ...

    def read(
        self, at: At, start: int, stop: int | None, unit: str | None
    ) -> tuple[Record, bytes]: ...

    def stream(self, at: At, start: int, stop: int | None, unit: str | None) -> Stream: ...

    def measure(self, at: At, unit: str | None) -> int: ...

    def lcp(self, a: At, b: At, unit: str | None) -> int: ...

    def diff(self, a: At, b: At, unit: str | None) -> list[Edit]: ...

    def match(self, content: "Flat | RopeTree | At", prefix: str) -> Match | None: ...

    def sort(self, ats: Sequence[At], block_size: int) -> Sorted:
        """Common prefixes are rounded down to a multiple of `block_size`."""

    def ref(self, doc: str, name: str) -> Ref: ...

    def docs(self, prefix: str, cursor: str | None, limit: int) -> Page[DocInfo]:
        """By name. The cursor is the name to start after, as in `refs`."""

    def heads(
        self, prefix: str, ref: str, as_of_us: int | None, cursor: str | None, limit: int
    ) -> Page[Record]:
        """`resolve` for each document that has the ref, paged like `docs`."""

    def refs(self, doc: str, cursor: str | None, limit: int) -> Page[Ref]: ...

    def log(self, at: At, cursor: str | None, limit: int) -> Page[Record]: ...

    def moves(self, doc: str, ref: str, cursor: str | None, limit: int) -> Page[Move]: ...

    def changes(self, prefix: str, after: int | None, limit: int) -> tuple[list[Move], int]:
        """Moves after a position, or from now if None, and the position to go on from."""

    def search(self, query: Query, cursor: str | None, limit: int) -> Page[Record]:
        """Newest first."""

    def retention(self) -> dict[str, Retention]: ...

    def set_retention(self, prefix: str, rule: Retention) -> None:
        """An empty rule removes that of the prefix."""

    def stats(self, prefix: str) -> Stats: ...

    def verify(self) -> VerifyReport: ...

    def gc(self, dry_run: bool) -> GcReport: ...

    def compact(self) -> None: ...

    def backup(self, folder: str) -> None: ...

    def close(self) -> None: ...
