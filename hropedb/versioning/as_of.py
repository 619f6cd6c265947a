"""What a ref held at some time.

A label's history answers for a label, and the log for other refs. Before the oldest move in the
log, first parents give the same answer, back to a jump: any move but a commit onto the head before
it. So when gc expires moves, it keeps for each jump where the ref stood before.
"""

from collections.abc import Container

from hropedb.errors import NotFoundError
from hropedb.storage.backend import Reader, Writer
from hropedb.storage.records import Document, Move, Record
from hropedb.versioning import labels
from hropedb.versioning.document_rows import Table, ref_key, snapshot_key, time_key
from hropedb.versioning.shortcuts import skip_back

_FIRST_PAGE = 16
_ABSENT, _UNKNOWN = b"", b"?"  # in place of the snapshot before a jump


class ForgottenError(NotFoundError):
    """The ref may well have existed then, but gc has dropped what it held."""


def _absent(doc: Document, ref: str) -> NotFoundError:
    return NotFoundError(f"{ref!r} of {doc.name!r} did not exist at that time")


def _forgotten(doc: Document, ref: str, cause: str) -> ForgottenError:
    return ForgottenError(
        f"what {ref!r} of {doc.name!r} held at that time is no longer known: {cause}"
    )


def snapshot_as_of(reader: Reader, doc: Document, name: str, time_us: int) -> Record:
    """Raises `NotFoundError` if the ref did not exist then, and `ForgottenError` if not known."""
    if (ref := reader.ref(doc, name)) is None:
        raise NotFoundError(f"{doc.name!r} has no branch or tag {name!r}")
    if ref.time_us <= time_us and not ref.is_tag:
        held = snapshot_key(ref.snapshot or "")
    elif labels.is_label(reader, doc, ref):
        found = labels.history(reader, doc, name, time_us + 1, 1)
        held = snapshot_key(found[0].snapshot) if found else _ABSENT
    elif (move := _move_at(reader, doc, name, time_us)).time_us <= time_us:
        held = snapshot_key(move.snapshot or "")
    else:
        held = _before_next_jump(reader, doc, move, time_us)
        if held and held != _UNKNOWN and (later := reader.snapshot(doc, held.hex())):
            return first_parent_as_of(reader, doc, later, time_us, name)
    if held == _ABSENT:
        raise _absent(doc, name)
    if held == _UNKNOWN or not (record := reader.snapshot(doc, held.hex())):
        cause = "a later reset or deletion has left the undo window, or retention has dropped it"
        raise _forgotten(doc, name, cause)
    return record


def _move_at(reader: Reader, doc: Document, ref: str, time_us: int) -> Move:
    """The ref's last move up to that time, or else its oldest one in the log."""
    page, size = reader.moves(doc, ref, None, _FIRST_PAGE), _FIRST_PAGE
    if not page:
        raise _forgotten(doc, ref, "its moves are missing from the log")
    if len(page) == size and page[-1].time_us > time_us:
        page = [reader.move_soon_after(doc, page[-1], time_us)]
    while page[-1].time_us > time_us:
        if not (older := reader.moves(doc, ref, page[-1].position, size)):
            return page[-1]
        page, size = older, min(4 * size, 1000)
    return next(move for move in page if move.time_us <= time_us)


def _before_next_jump(reader: Reader, doc: Document, oldest: Move, time_us: int) -> bytes:
    """A snapshot whose first parents lead to what the ref held then."""
    rows = Table.EXPIRED_MOVES.scan(reader, doc.number, ref_key(oldest.ref), time_key(time_us), 1)
    return rows[0][1] if rows else _before_first(oldest)


def _before_first(move: Move) -> bytes:
    """For a move that none is known to precede. A "forward" then brought the branch in a sync."""
    if move.action in ("commit", "forward"):
        return snapshot_key(move.snapshot or "")
    return _ABSENT if move.action == "create" else _UNKNOWN


def first_parent_as_of(
    reader: Reader, doc: Document, record: Record, time_us: int, ref: str
) -> Record:
    """The newest of `record` and its first parents that is no later than that time."""
    while record.time_us > time_us:
        record = skip_back(reader, doc, record, time_us)
        if not record.parents:
            raise NotFoundError(f"{ref!r} of {doc.name!r} has no snapshot that old")
        if not (parent := reader.snapshot(doc, record.parents[0])):
            raise _forgotten(doc, ref, "retention has dropped its older snapshots")
        record = parent
    return record


def remember_jump(writer: Writer, doc: Document, move: Move, before: Move | None) -> None:
    """Call it before gc drops a jump or the move `before` it, which is None if that has gone."""
    if move.action == "attrs" or (
        move.is_tag and move.action == "reset"
    ):  # the latter is a label's
        return
    key = ref_key(move.ref) + time_key(move.time_us)
    if before:
        Table.EXPIRED_MOVES.set(writer, doc.number, key, snapshot_key(before.snapshot or ""))
    elif Table.EXPIRED_MOVES.get(writer, doc.number, key) is None:
        Table.EXPIRED_MOVES.set(writer, doc.number, key, _before_first(move))


def last_kept(
    reader: Reader, doc: Document, snapshot: str, kept: Container[str]
) -> tuple[int, str] | None:
    """The nearest first parent that gc keeps of a snapshot that it drops, and its child's time."""
    while (record := reader.snapshot(doc, snapshot)) and record.parents:
        if (snapshot := record.parents[0]) in kept:
            return record.time_us, snapshot
    return None


def remember_last_kept(
    writer: Writer, doc: Document, jump: Move, until_us: int, snapshot: str
) -> None:
    """Saves the answers for the part of an abandoned line that stays, if no other jump follows."""
    following = Table.EXPIRED_MOVES.scan(
        writer, doc.number, ref_key(jump.ref), time_key(until_us - 1), 1
    )
    if following and following[0][0] == time_key(jump.time_us):
        key = ref_key(jump.ref) + time_key(until_us)
        Table.EXPIRED_MOVES.set(writer, doc.number, key, snapshot_key(snapshot))
