"""What the calls about lines take and give: blame, a chat's turns, and grep. Lines count from 0."""

from typing import Annotated, Any, NamedTuple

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
