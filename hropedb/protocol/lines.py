"""What the calls about lines take and give: blame, a chat's turns, and grep. Lines count from 0."""

from typing import Annotated, Any, NamedTuple

from hropedb import limits
from hropedb.protocol.declarations import Wire
from hropedb.storage.records import Record


class LineOrigin(NamedTuple):
    """A line, with no line end, and the id of the snapshot that last changed it."""

    line: int
    text: str
    snapshot: str


class Blame(NamedTuple):
    """`snapshots` has each that the lines name, once."""

    lines: list[LineOrigin]
    snapshots: list[Record]


class Messages(NamedTuple):
    messages: list[dict[str, Any]]
    etag: str | None
    """The id of their snapshot. Over HTTP it is a header."""


class StoredTurn(NamedTuple):
    """A chat's message, and the snapshot that wrote it."""

    number: Annotated[int, Wire(name="index")]
    content: Annotated[dict[str, Any], Wire(name="message")]
    snapshot: str
    time_us: int
    author: str | None
    meta: Annotated[str, Wire("meta")]


class TurnInTree(NamedTuple):
    """`parent` is the place in the list of the turn before. `ends` are branches that end here."""

    turn: Annotated[StoredTurn, Wire("flat")]
    parent: int | None
    ends: list[str]


class Grep(NamedTuple):
    """What to search for."""

    pattern: str
    regex: Annotated[bool, Wire(help="Whether it is in RE2's syntax, or plain text.")] = False
    ignore_case: bool = False
    role: Annotated[str | None, Wire(help="Only chat messages with this role.")] = None
    branch: Annotated[str | None, Wire(help="Only branches of this name.")] = None
    context: Annotated[int, Wire(help="Lines on each side.", limit=limits.CONTEXT_LINES)] = 0


class Hit(NamedTuple):
    """A line that `Database.grep` found, in the head `snapshot` of a branch.

    `line` counts from 0. In a chat it is the message's index, `role` is the message's, and `text`
    is the line that matched of what the message says. In a tree, `path` names the file. `before`
    and `after` are the lines around it, or what the messages around it say. A text of over 2,000
    bytes is cut to that, with an ellipsis.
    """

    doc: str
    branch: str
    line: int
    text: str
    snapshot: str
    role: str | None
    path: str | None
    before: tuple[str, ...]
    after: tuple[str, ...]
