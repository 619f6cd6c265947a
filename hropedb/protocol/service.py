"""The one interface under the SDK. A `Store` offers it in process, and a client over HTTP.

Every call names the documents that it touches, and a snapshot id means nothing without its
document, so that access can be decided from the arguments alone. `declarations` says what follows
from a `@route`, and a call's docstring describes its route too.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from hropedb import limits
from hropedb.protocol.declarations import ROUTES as ROUTES
from hropedb.protocol.declarations import Wire, route
from hropedb.protocol.lines import Blame, Grep, Hit, Messages, StoredTurn, TurnInTree
from hropedb.protocol.operations import Operation
from hropedb.protocol.trees import FileChange, Listing
from hropedb.rope.content import Edit, Flat, Kind, Unit
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Move, Record, Ref

T = TypeVar("T")

Doc: TypeAlias = Annotated[str, Wire("doc")]
Prefix: TypeAlias = Annotated[str, Wire("prefix", help="Only names that begin with this.")]
RefName: TypeAlias = Annotated[
    str,
    Wire(name="at", synonym="branch", help="A branch, a tag, an id, or 8 or more of its digits."),
]
AsOf: TypeAlias = Annotated[int | None, Wire(help="What the branch held at this time.")]
UnitName: TypeAlias = Annotated[str | None, Wire(type=Unit)]
BlockSize: TypeAlias = Annotated[int, Wire(help="Round down to a multiple of this.")]
Last: TypeAlias = Annotated[int | None, Wire(help="In place of a range: the last so many.")]
Cursor: TypeAlias = Annotated[str | None, Wire(help="From the page before.")]
PageSize: TypeAlias = Annotated[int, Wire(limit=limits.PAGE_ITEMS)]


class At(NamedTuple):
    """A snapshot by branch, tag, id or id prefix; with a time, what that branch held then."""

    doc: Doc
    ref: RefName = "main"
    as_of_us: AsOf = None


FlatAt: TypeAlias = Annotated[At, Wire("flat")]


class Page(NamedTuple, Generic[T]):
    """`cursor` gets the next page, and is None after the last. A page may be short, or empty."""

    items: list[T]
    cursor: str | None


class DocInfo(NamedTuple):
    name: str
    kind: Kind | None


class Checkout(NamedTuple):
    record: Annotated[Record, Wire(name="snapshot")]
    content: bytes | None


Order: TypeAlias = Literal["name", "updated", "-updated"]
Where: TypeAlias = Annotated[
    str | None, Wire("meta", help="Attributes that must be equal. A null means absent.")
]
WithDeleted: TypeAlias = Annotated[bool, Wire(help="Deleted documents too. Their kind is null.")]


class DocEntry(NamedTuple):
    """`cursor` goes on from this place in the listing."""

    name: str
    kind: Kind | None
    updated_us: int
    attrs: Annotated[str, Wire("meta")]
    cursor: str


class HeadsPage(NamedTuple):
    """`left_out` has the documents that may have had the ref but can't be given, and why."""

    items: list[Record]
    cursor: str | None
    left_out: dict[str, str] = {}  # noqa: RUF012 (for a server of release 1; never changed)


class Stream(NamedTuple):
    """Close `chunks`, or read them all, to release what is being read."""

    record: Record
    size_bytes: int
    chunks: Generator[bytes, None, None]


class Query(NamedTuple):
    """Snapshots that meet every condition. Each key of `meta`, a JSON object, must be equal."""

    doc: Doc | None = None
    prefix: Prefix = ""
    author: str | None = None
    since_us: int | None = None
    until_us: Annotated[int | None, Wire(help="Exclusive.")] = None
    meta: Annotated[str | None, Wire("meta")] = None


class Match(NamedTuple):
    """The head that has the longest common prefix with some content, and that prefix's length."""

    doc: str
    branch: str
    length: int
    snapshot: str


class Sorted(NamedTuple):
    """Snapshots in the order of their content, which is the depth-first order of their trie."""

    records: Annotated[list[Record], Wire(name="snapshots")]  # in the order asked for
    order: list[int]
    shared: list[int]  # items that order[i] has in common with order[i - 1]; 0 for the first
    prefixes: list[str]  # the fingerprint of each of those common prefixes


class Changes(NamedTuple):
    """Go on from `position`. When it stays the same there is no more, for now."""

    items: list[Move]
    position: int
    missed_purge: bool = False
    """Documents were purged since the position asked for, and their names are no longer kept."""


class _Edit(NamedTuple):
    offset: int
    delete: int
    insert: Annotated[Any, Wire("insert")]


class _SnapshotName(NamedTuple):
    doc: str
    id: str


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
class Quota:
    """A cap on the bytes stored under a name prefix."""

    max_bytes: int
    """The cap."""
    used_bytes: int
    """How much of it is taken. It is above the cap if that has been lowered."""


@dataclass(frozen=True)
class Stats:
    """What `Database.stats` counted."""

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
    """One piece of damage that `Database.verify` found."""

    description: str
    snapshots: Annotated[list[tuple[str, str]], Wire(type=list[_SnapshotName])]
    """The (document, id) of those that can't be read whole because of it."""


@dataclass(frozen=True)
class VerifyReport:
    """How much `Database.verify` checked, and what it found wrong."""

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

    @route("GET", "/v1/snapshots/{doc}", etag=lambda record: record.id)
    def resolve(self, at: FlatAt) -> Record:
        """A snapshot, without its content."""

    @route("GET", "/v1/checkouts/{doc}")
    def resolve_with_content(self, at: FlatAt) -> Checkout:
        """A snapshot, with its content if that is small and the server has it in memory."""

    @route("GET", "/v1/chats/{doc}", etag=lambda found: found.etag)
    def messages(
        self,
        at: FlatAt,
        start: int = 0,
        stop: int | None = None,
        last: Last = None,
    ) -> Messages:
        """A chat's messages. One that was never made has none."""

    @route("GET", "/v1/chat-turns/{doc}", answer="turns", is_slow=True)
    def turns(
        self, at: FlatAt, start: int = 0, stop: int | None = None, last: Last = None
    ) -> list[StoredTurn]:
        """A chat's messages, each with the snapshot that wrote it."""

    @route("GET", "/v1/chat-trees/{doc}", answer="turns", is_slow=True)
    def turn_tree(self, doc: Doc) -> list[TurnInTree]:
        """The turns of all of a chat's branches, each once, and each after its parent."""

    @route("GET", "/v1/grep", is_slow=True)
    def grep(
        self,
        wanted: Annotated[Grep, Wire("flat")],
        prefix: Prefix = "",
        cursor: Cursor = None,
        limit: PageSize = 100,
    ) -> Page[Hit]:
        """The lines that match, in the head of every branch. A page ends within about a second."""

    @route("GET", "/v1/blame/{doc}", is_slow=True)
    def blame(self, at: FlatAt, start: int = 0, stop: int | None = None) -> Blame:
        """Some lines, each with the snapshot that last changed it."""

    @route("POST", "/v1/unified-diff", answer="diff", is_slow=True)
    def unified_diff(self, a: At, b: At, context: int = 3) -> Annotated[str | bytes, Wire("value")]:
        """What turns `a` into `b`, as `patch` reads it."""

    def read(
        self, at: At, start: int, stop: int | None, unit: str | None
    ) -> tuple[Record, bytes]: ...

    def stream(
        self, at: At, start: int, stop: int | None, unit: str | None, path: str | None = None
    ) -> Stream:
        """With `path`, the range is of that file of a tree."""

    @route("GET", "/v1/trees/{doc}", is_slow=True)
    def tree_files(
        self,
        at: FlatAt,
        under: Annotated[str, Wire(name="prefix", help="Only paths that begin with this.")] = "",
        recursive: Annotated[bool, Wire(help="If false, a folder stands for its files.")] = True,
        cursor: Cursor = None,
        limit: Annotated[int, Wire(limit=limits.TREE_PAGE_FILES)] = 1000,
    ) -> Listing:
        """The files of a tree, by path."""

    @route("POST", "/v1/tree-diff", answer="changes", is_slow=True)
    def tree_diff(self, a: At, b: At, renames: bool = True) -> list[FileChange]:
        """The changes to files that turn the tree `a` into `b`."""

    @route("GET", "/v1/tree-log/{doc}", is_slow=True)
    def tree_log(
        self, at: FlatAt, path: str, cursor: Cursor = None, limit: PageSize = 100
    ) -> Page[Record]:
        """The snapshots of a tree that changed a file or folder, newest first."""

    @route("GET", "/v1/lengths/{doc}", answer="length")
    def measure(
        self, at: FlatAt, unit: Annotated[str | None, Wire(type=Literal[Unit, "message"])] = None
    ) -> int:
        """A snapshot's length, in any unit. A chat that was never made has 0 messages."""

    @route("POST", "/v1/lcp", answer="length")
    def lcp(self, a: At, b: At, unit: UnitName = None, block_size: BlockSize = 1) -> int:
        """The length of two snapshots' longest common prefix."""

    @route("POST", "/v1/diff", answer="edits", is_slow=True)
    def diff(self, a: At, b: At, unit: UnitName = None) -> list[Annotated[Edit, Wire(type=_Edit)]]:
        """The edits that turn `a` into `b`."""

    @route("POST", "/v1/match", answer="match")
    def match(
        self,
        content: Annotated[Flat | RopeTree | None, Wire("value")] = None,
        like: At | None = None,
        prefix: Prefix = "",
        block_size: BlockSize = 1,
    ) -> Match | None:
        """The head that shares the longest prefix with `content`, or with the snapshot `like`."""

    @route("POST", "/v1/prefix-tree", is_slow=True)
    def sort(
        self,
        heads: Annotated[Sequence[At], Wire(limit=limits.HEADS_PER_HTTP_TREE)],
        block_size: BlockSize = 1,
    ) -> Sorted:
        """The prefixes that snapshots share, and the order that visits them depth first."""

    def ref(self, doc: str, name: str) -> Ref: ...

    @route("GET", "/v1/docs")
    def docs(
        self,
        prefix: Prefix = "",
        cursor: Cursor = None,
        limit: PageSize = 100,
        where: Where = None,
        order: Order = "name",
        deleted: WithDeleted = False,
    ) -> Page[DocInfo]:
        """Documents' names and kinds. The cursor may be the name to start after."""

    @route("GET", "/v1/listing")
    def list_docs(
        self,
        prefix: Prefix = "",
        cursor: Cursor = None,
        limit: PageSize = 100,
        where: Where = None,
        order: Order = "name",
        deleted: WithDeleted = False,
    ) -> Page[DocEntry]:
        """Documents, with their attributes and the times of their last changes."""

    @route("GET", "/v1/attrs/{doc}", answer="attrs")
    def attrs(self, doc: Doc) -> Annotated[str, Wire("meta")]:
        """A document's attributes."""

    @route("GET", "/v1/writers/{doc}", answer="token")
    def written_by(self, at: FlatAt) -> str | None:
        """The id of the access token that wrote a snapshot, if one did."""

    @route("POST", "/v1/erase", "admin", is_upkeep=True)
    def erase(
        self,
        prefix: Annotated[str, Wire("prefix", help="Whole segments: `a/1` is not `a/10`.")],
        dry_run: bool = False,
        cursor: Cursor = None,
        limit: PageSize = 1000,
    ) -> Page[str]:
        """Purges documents, deleted ones too, and names them. Go on until the cursor is null."""

    @route("GET", "/v1/protected-labels", answer="labels")
    def protected_labels(self) -> dict[str, list[str]]:
        """For each protected name of a label, the prefixes under which it is protected."""

    @route("PUT", "/v1/protected-labels", "admin")
    def protect_label(self, name: str, prefix: Prefix = "", protected: bool = True) -> None:
        """Under a prefix, reserves a label for admins and for the tokens that name it."""

    @route("GET", "/v1/heads")
    def heads(
        self,
        prefix: Prefix = "",
        ref: RefName = "main",
        as_of_us: AsOf = None,
        cursor: Cursor = None,
        limit: PageSize = 100,
        deleted_tags: Annotated[bool, Wire(help="Tags deleted with their documents too.")] = False,
    ) -> HeadsPage:
        """For each document that has some branch or tag, its snapshot."""

    def refs(
        self, doc: str, cursor: str | None, limit: int, is_tag: bool | None = None
    ) -> Page[Ref]:
        """Branches, tags (with labels) or both, by name. The cursor is the name to start after."""

    @route("GET", "/v1/log/{doc}")
    def log(self, at: FlatAt, cursor: Cursor = None, limit: PageSize = 100) -> Page[Record]:
        """A snapshot and its ancestors, newest first."""

    @route("GET", "/v1/moves/{doc}")
    def moves(
        self,
        doc: Doc,
        ref: Annotated[str, Wire(name="branch")] = "main",
        cursor: Cursor = None,
        limit: PageSize = 100,
    ) -> Page[Move]:
        """Where a branch has been within the undo window, or a label ever, newest first."""

    @route("GET", "/v1/changes")
    def changes(
        self,
        prefix: Prefix = "",
        after: Annotated[int | None, Wire(help="A position. The default is now.")] = None,
        limit: PageSize = 100,
        attrs: Annotated[bool, Wire(help="Changes of attributes too.")] = False,
    ) -> Changes:
        """The moves of branches, tags and labels, and purges, oldest first."""

    @route("POST", "/v1/searches")  # for a `meta` that is too long for a URL
    @route("GET", "/v1/snapshots")
    def search(
        self, query: Annotated[Query, Wire("flat")], cursor: Cursor = None, limit: PageSize = 100
    ) -> Page[Record]:
        """Searches the catalog, newest first."""

    def retention(self) -> dict[str, Retention]: ...

    def set_retention(self, prefix: str, rule: Retention) -> None:
        """An empty rule removes that of the prefix."""

    @route("GET", "/v1/quotas", answer="quotas")
    def quotas(self) -> dict[str, Quota]:
        """For each prefix that has one, the cap on its stored bytes, and how many are used."""

    @route("PUT", "/v1/quotas", "admin", is_upkeep=True)
    def set_quota(
        self,
        prefix: Annotated[str, Wire("prefix", help="Whole segments: `a/1` is not `a/10`.")],
        max_bytes: Annotated[int | None, Wire(help="Null or absent removes the quota.")] = None,
    ) -> None:
        """Caps the bytes stored under a prefix. It needs a token that has no prefix."""

    @route("GET", "/v1/stats", is_upkeep=True)
    def stats(self, prefix: Prefix = "") -> Stats:
        """Counts and sizes of the documents under a prefix."""

    @route("POST", "/v1/verify", "admin", is_upkeep=True)
    def verify(self) -> VerifyReport:
        """Reads and checks the whole store."""

    @route("POST", "/v1/gc", "admin", in_query=True, is_upkeep=True)
    def gc(self, dry_run: bool = False) -> GcReport:
        """Applies retention, and drops what nothing reaches."""

    @route("POST", "/v1/compact", "admin", is_upkeep=True)
    def compact(self) -> None:
        """Returns free space to the system. For a folder, a server must have one worker."""

    def backup(self, folder: str) -> None: ...

    def close(self) -> None: ...
