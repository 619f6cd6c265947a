"""The calls of a sync. Each is bounded, may be repeated, and keeps no state outside the store."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_id
from hropedb.protocol.operations import Caller, Operation
from hropedb.rope.content import Kind
from hropedb.storage.records import Note
from hropedb.versioning.labels import LabelMove

T = TypeVar("T")

PAGE_ITEMS = 1000
"""The most heads, snapshots or nodes that one call takes or gives."""
BATCH_BYTES = 4 << 20
BATCH_PIECES = 4096
"""A request or an answer is closed once it has passed either."""


class SnapshotName(NamedTuple):
    doc: str
    snapshot: str


class Head(NamedTuple):
    """A ref and its snapshot. `snapshot` is None with no such ref, `kind` with no such document."""

    doc: str
    ref: str
    kind: Kind | None = None
    is_tag: bool = False
    snapshot: str | None = None
    time_us: int = 0
    fingerprint: bytes = b""
    size_bytes: int = 0

    @property
    def origin(self) -> SnapshotName:
        return SnapshotName(self.doc, self.snapshot or "")


class AncestryQuestion(NamedTuple):
    """The question whether `old` is an ancestor of `new`. The store need not have either."""

    doc: str
    new: str
    old: str
    old_time_us: int


class HistoryRange(NamedTuple):
    """Like git's `had..wanted`: `wanted` and their ancestors, down to those that `had` reach."""

    doc: str
    wanted: list[str]
    had: list[str]


class StoredRecord(NamedTuple):
    """A snapshot's record, in its stored form."""

    doc: str
    body: bytes


class Node(NamedTuple):
    """A subtree, and where it stands in a snapshot."""

    origin: SnapshotName
    start_bytes: int
    size_bytes: int
    level: int
    fingerprint: bytes


class Copy(NamedTuple):
    """A range of a snapshot, or with no `origin`, of what has been built so far."""

    origin: SnapshotName | None
    start_bytes: int
    size_bytes: int


Piece: TypeAlias = Copy | bytes


class RecipeRequest(NamedTuple):
    """Asks for a snapshot's recipe. `bases` are similar snapshots that the receiver has."""

    origin: SnapshotName
    bases: list[SnapshotName]


class RecipePart(NamedTuple):
    """The content of the tree `fingerprint` from `start_bytes` on.

    With a `snapshot` and its `body`, that is all of the rest. Without, the receiver keeps what it
    has of the tree as a draft, for the next part to go on from.
    """

    doc: str
    kind: Kind
    fingerprint: bytes
    start_bytes: int
    pieces: list[Piece]
    snapshot: str | None = None
    body: bytes = b""


class Rewrite(NamedTuple):
    """An ordinary write, whose content is the finished draft of `fingerprint`."""

    doc: str
    branch: str
    fingerprint: bytes
    kind: Kind | None
    create: bool
    expect: str | None
    note: Note
    key: str


class Attrs(NamedTuple):
    """A document's attributes, and when each key was last set or removed: two JSON objects."""

    doc: str
    values: str
    times_us: str


class Label(NamedTuple):
    """A label, as of its last move."""

    doc: str
    name: str
    snapshot: str
    time_us: int


class Metadata(NamedTuple):
    """The attributes and labels of the first `doc_count` documents that were asked about."""

    attrs: list[Attrs]
    labels: list[Label]
    doc_count: int


class LogPoint(NamedTuple):
    """A position in a log, and the time of its entry, which tells that log from a copy of it."""

    position: int
    time_us: int


class MovedRefs(NamedTuple):
    """The (doc, ref) that have moved, up to `end`. The ref "" stands for the attributes."""

    end: LogPoint
    refs: list[tuple[str, str]]
    added: int
    """By how many the live refs have grown."""


class Bookmark(NamedTuple):
    """Where the two logs ended at a sync that refused nothing, and how many refs it covered."""

    source: LogPoint
    target: LogPoint
    ref_count: int


class AccessCheck(Protocol):
    """A caller's rights. Each method raises `AccessError` if they fall short."""

    @property
    def caller(self) -> Caller | None: ...

    def require(self, right: Literal["read", "write"], doc: str | None) -> None: ...

    def narrow(self, prefix: str) -> tuple[str, bool]:
        """The prefix to list instead, and whether to list that, less its last slash, as a name."""

    def admit(self, operations: Sequence[Operation], key: str | None) -> str | None:
        """Checks a commit, and returns its key as the store is to know it."""


class Peer(Protocol):
    def heads(
        self, scope: str | list[str], after: tuple[str, str]
    ) -> tuple[list[Head], tuple[str, str] | None]:
        """The refs under a prefix, or of sorted names, and the (doc, ref) to go on after."""

    def find(self, refs: list[tuple[str, str]]) -> list[Head]: ...

    def divergence(self, questions: list[AncestryQuestion]) -> list[str | None]:
        """For each, None if `old` is an ancestor, and else the reason to refuse the move."""

    def has(self, origins: list[SnapshotName]) -> list[bool]: ...

    def hold(self, lease: bytes, docs: list[str], renew: bool) -> None:
        """Stops gc from dropping snapshots of `docs`, for an hour. With none, ends the lease."""

    def history(self, ranges: list[HistoryRange]) -> tuple[list[StoredRecord], list[HistoryRange]]:
        """A page of the ranges' snapshots, newest first, and the ranges that remain."""

    def recipes(self, requests: list[RecipeRequest]) -> list[list[Piece] | None]:
        """Recipes for the first few requests. None stands for one too long for one answer."""

    def roots(self, origins: list[SnapshotName]) -> list[Node]:
        """The root nodes of those snapshots that the store has."""

    def outline(
        self, origin: SnapshotName, level: int, offsets: list[int]
    ) -> list[tuple[bytes, list[int]]]:
        """The fingerprints and sizes of the children of the nodes that begin at those bytes."""

    def read(self, origin: SnapshotName, ranges: list[tuple[int, int]]) -> list[bytes]:
        """Each range is a start and a size, in bytes."""

    def drafted(self, doc: str, fingerprint: bytes) -> int:
        """How many bytes of that tree have arrived."""

    def receive(self, parts: list[RecipePart]) -> None:
        """All or none. `NotFoundError` means that something the parts build on has gone."""

    def move(self, lease: bytes, heads: list[Head], backfilled: list[str]) -> list[str | None]:
        """Moves refs forward to snapshots that have arrived. Returns why not, for each.

        In the `backfilled` documents, ancestors of snapshots that were there may have arrived too.
        """

    def rewrite(self, write: Rewrite) -> StoredRecord: ...

    # Release 1 has none of the calls below.

    def metadata(self, docs: list[str]) -> Metadata: ...

    def merge_attrs(self, attrs: list[Attrs]) -> None: ...

    def label_history(self, doc: str, name: str, before_us: int | None) -> list[LabelMove]:
        """Some of the moves before that time, newest first."""

    def move_label(
        self, lease: bytes, doc: str, name: str, last_us: int | None, moves: list[LabelMove]
    ) -> str | None:
        """Adds moves to a label whose last one was at `last_us`. Returns why not, if it can't."""

    def log_end(self, scope: str | list[str]) -> tuple[bytes, LogPoint]:
        """Also a key that stands for this store, and what the caller sees of `scope` in it."""

    def moved_since(
        self, scope: str | list[str], since: LogPoint, most: int, backwards: bool
    ) -> MovedRefs | None:
        """None if the log does not tell, or has over `most` entries since.

        With `backwards`, only the refs that were reset or deleted.
        """

    def bookmark(self, key: bytes) -> tuple[Bookmark | None, LogPoint]:
        """What the caller has saved under that key, and where the log ends now."""

    def save_bookmark(self, key: bytes, bookmark: Bookmark) -> None: ...


DIVERGED = "has diverged"
UNPROVEN = "may have diverged: retention has dropped the snapshots that would tell"


def mismatch(source: Head, target: Head) -> str | None:
    """Why the target's ref can't follow the source's, whatever their histories."""
    if target.kind not in (None, source.kind):
        return f"is {source.kind} in the source and {target.kind} in the target"
    if target.snapshot and source.is_tag != target.is_tag:
        return "is a branch in one store and a tag in the other"
    if target.is_tag and target.snapshot != source.snapshot:
        return "tags another snapshot in the target"
    return None


def bounded(items: list[T]) -> list[T]:
    limits.SYNC_ITEMS.check(len(items))
    return items


def whole_id(snapshot: str) -> str:
    if check_id(snapshot, "a snapshot") != snapshot or len(snapshot) != 64:
        raise InvalidInputError(f"{snapshot} is not a whole snapshot id")
    return snapshot
