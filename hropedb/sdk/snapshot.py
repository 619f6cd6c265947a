"""Immutable things: snapshots, and the moves of branches."""

import json
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from datetime import datetime
from time import monotonic
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import looks_like_id
from hropedb.protocol.operations import Span
from hropedb.protocol.service import At, Service
from hropedb.protocol.times import to_datetime
from hropedb.protocol.trees import TREE_KEY, is_tree
from hropedb.rope.content import Kind, Unit, check_range, decode
from hropedb.sdk.inputs import paged
from hropedb.storage import records
from hropedb.storage.bounded_cache import BoundedCache

_BROUGHT_SECONDS = 0.25
_brought = BoundedCache[object, tuple[bytes, float]](256)
"""The content that came along with recent checkouts, and until when each may be used."""

expire_checkouts = _brought.clear
"""Makes each snapshot's next read ask its store, which may be about to drop it."""


class Addressable:
    """A snapshot, branch or chat, of the blocking interface or of the one for asyncio."""

    __slots__ = ()

    def _at(self) -> At:
        raise NotImplementedError

    def _at_for(self, service: Service) -> At:
        """What to ask `service` for, which may be another store than this place's own."""
        return self._at()


class Content(Addressable):
    """The reading that snapshots and branches share. Ranges are half-open, and never clamped."""

    __slots__ = ("_service",)
    _service: Service

    def _at_for(self, service: Service) -> At:
        # A branch's name means something else in another store, and an id does not.
        at = self._at()
        if service is self._service or looks_like_id(at.ref):
            return at
        return At(at.doc, self._service.resolve(at).id)

    def read(self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None) -> Any:
        """The content from `start` up to `stop`: a str, bytes, or a list of token ids, by its kind.

        `unit` is what the offsets count: characters, bytes or tokens unless it is given. Only the
        range is read. Raises `InvalidInputError` for a range that is past the end or inside a
        character.
        """
        record, data = self._service.read(self._at(), *check_range(start, stop, unit), unit)
        return decode(data, record.kind)

    def read_bytes(self, start: int = 0, stop: int | None = None) -> bytes:
        """The stored bytes from `start` up to `stop`: UTF-8, or little-endian token ids.

        The offsets count bytes, and may split a character. Only the range is read. Raises
        `InvalidInputError` for a range past the end.
        """
        return self._service.read(self._at(), *check_range(start, stop, None), "raw")[1]

    def stream(
        self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None
    ) -> Generator[bytes, None, None]:
        """Yields the stored bytes of a range, given as for `read`, in pieces of up to 1 MiB.

        It needs little memory, and writes and gc can't disturb it. Raises `InvalidInputError` for a
        range that is past the end or inside a character.
        """
        return self._service.stream(self._at(), *check_range(start, stop, unit), unit).chunks

    def measure(self, unit: Unit) -> int:
        """The length in `unit`, which takes no scan. A last line with no LF counts as a line.

        Raises `InvalidInputError` for a unit that the kind does not have.
        """
        return self._service.measure(self._at(), unit)

    def blame(self, start: int = 0, stop: int | None = None) -> list["BlamedLine"]:
        """The lines from `start` up to `stop`, each with the snapshot that last changed it.

        It compares snapshots with their parents, back to the oldest that wrote one of these lines.
        Raises `InvalidInputError` for tokens, which have no lines.
        """
        found = self._service.blame(self._at(), *check_range(start, stop, None))
        notes = {s.id: (to_datetime(s.time_us), s.note.author) for s in found.snapshots}
        return [BlamedLine(*line, *notes[line.snapshot]) for line in found.lines]

    def log(self, *, limit: int | None = None) -> Iterator["Snapshot"]:
        """Yields this snapshot or head and then its ancestors, newest first, up to `limit`.

        It reads a page at a time, and no content. It stops where retention has dropped a parent.
        """
        at, service = self._at(), self._service
        found = paged(lambda cursor, size: service.log(at, cursor, size), limit)
        return (Snapshot(service, record, is_past=at.as_of_us is not None) for record in found)

    def written_by(self) -> str | None:
        """The id of the access token with which a server was sent this snapshot or head.

        Unlike `author`, it is no claim of the writer's. None if no token was used. It is one read.
        """
        return self._service.written_by(self._at())


class Version(Addressable):
    """All that a snapshot knows without asking the store."""

    __slots__ = ()
    _record: records.Record

    def _at(self) -> At:
        return At(self._record.doc, self._record.id)

    @property
    def id(self) -> str:
        """64 hexadecimal digits, which hash the document's name, the content and the history."""
        return self._record.id

    @property
    def doc(self) -> str:
        """The name of its document."""
        return self._record.doc

    @property
    def parents(self) -> tuple[str, ...]:
        """The ids of what it was made from: none for a first snapshot, and two for a merge."""
        return self._record.parents

    @property
    def kind(self) -> Kind:
        """One of "text", "bytes" and "tokens"."""
        return self._record.kind

    @property
    def fingerprint(self) -> str:
        """A hash of the content alone, so it is equal exactly when the content is."""
        return self._record.fingerprint

    @property
    def length(self) -> int:
        """In characters, bytes or tokens, by kind."""
        return self._record.length

    @property
    def size_bytes(self) -> int:
        """The size of the content as UTF-8, bytes, or 4 bytes a token, before compression."""
        return self._record.size_bytes

    @property
    def time(self) -> datetime:
        """When it was made, in UTC. It is always later than its parents."""
        return to_datetime(self._record.time_us)

    @property
    def author(self) -> str | None:
        """Who the writer said that it was, or None."""
        return self._record.note.author

    @property
    def message(self) -> str | None:
        """What the writer said of the change, or None."""
        return self._record.note.message

    @property
    def meta(self) -> dict[str, Any]:
        """The JSON object that came with the write, as a new dictionary."""
        meta = _meta(self._record.note)
        if self.is_tree:
            del meta[TREE_KEY]
        return meta

    @property
    def is_tree(self) -> bool:
        """Whether it holds a folder's files, which `Database.tree` reads."""
        return is_tree(self._record)

    def span(self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None) -> Span:
        """A reference to a range, given as for `read`, to use as content in a write to this store.

        It reads nothing, and that write then copies nothing. Raises `InvalidInputError` for a range
        past the end.
        """
        start, stop = check_range(start, stop, unit)
        if unit is None and not start <= (self.length if stop is None else stop) <= self.length:
            raise InvalidInputError(
                f"[{start}, {stop}) is out of range: the length is {self.length}"
            )
        return Span(self.doc, self.id, start, stop, unit)

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Version) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Snapshot {self.id[:12]} of {self.doc!r}>"


class Snapshot(Version, Content):
    """One version of a document, which never changes. Its properties need no call to the store.

    Reading it raises `NotFoundError` once gc has dropped it.
    """

    __slots__ = ("_is_past", "_record", "_ticket")
    _ticket: object

    def __init__(
        self,
        service: Service,
        record: records.Record,
        content: bytes | None = None,
        is_past: bool = False,
    ) -> None:
        """One that `is_past`, found by `as_of`, can be read though its document is deleted."""
        self._is_past = is_past
        self._service, self._record, self._ticket = service, record, None
        if content is not None:
            self._ticket = ticket = object()
            _brought.put(ticket, (content, monotonic() + _BROUGHT_SECONDS))

    def _at(self) -> At:
        record = self._record
        return At(record.doc, record.id, record.time_us if self._is_past else None)

    def read(self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None) -> Any:
        """The content from `start` up to `stop`: a str, bytes, or a list of token ids, by its kind.

        `unit` is what the offsets count. Only the range is read, and right after a checkout all of
        a small snapshot is at hand. Raises `InvalidInputError` for a range that is past the end or
        inside a character.
        """
        found = _brought.get(self._ticket)
        if found and start == 0 and stop is None and unit is None and monotonic() < found[1]:
            return decode(found[0], self._record.kind)
        return super().read(start, stop, unit=unit)

    def read_bytes(self, start: int = 0, stop: int | None = None) -> bytes:
        """Like `read`, but gives the stored bytes, and its offsets count bytes.

        They may split a character. Raises `InvalidInputError` for a range past the end.
        """
        found = _brought.get(self._ticket)
        if found and start == 0 and stop is None and monotonic() < found[1]:
            return found[0]
        return super().read_bytes(start, stop)


def _meta(note: records.Note) -> dict[str, Any]:
    meta: dict[str, Any] = json.loads(note.meta or "{}")
    return meta


@dataclass(frozen=True)
class BlamedLine:
    """A line's number from 0, its text with no line end, and the snapshot that last changed it."""

    line: int
    text: str
    snapshot: str
    time: datetime
    author: str | None


@dataclass(frozen=True)
class Move:
    """A ref went to `snapshot`, or was deleted. A commit's note is on its snapshot.

    A purge is a deletion of `main` with `is_purge`. The action "attrs" has no ref and no snapshot.
    """

    position: int
    doc: str
    ref: str
    action: records.Action
    snapshot: str | None
    time: datetime
    author: str | None
    message: str | None
    meta: dict[str, Any]
    token: str | None = None
    """The id of the access token that made the move, through a server."""
    is_label: bool = False
    is_purge: bool = False


def public_move(move: records.Move) -> Move:
    return Move(
        move.position,
        move.doc or "",
        move.ref,
        move.action,
        move.snapshot,
        to_datetime(move.time_us),
        move.note.author,
        move.note.message,
        _meta(move.note),
        move.token,
        move.is_label,
        move.is_purge,
    )
