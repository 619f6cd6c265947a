"""Labels: refs that are moved on purpose, and whose history never expires.

Among the refs a label is a tag, so nothing commits to it and older clients can read it. What makes
it a label are its rows here: its name in the document's list, and one row for each move.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hropedb import limits
from hropedb.errors import AlreadyExistsError, ConflictError
from hropedb.protocol.operations import Caller, MoveLabel
from hropedb.storage import paging
from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import Action, Document, Move, Note, Ref, next_time, pack, unpack
from hropedb.versioning import authorship
from hropedb.versioning.document_rows import Table, ref_key, time_key

FORMAT = 2
"""Release 1's gc would drop what a label once named, so a store with labels shuts it out."""

_END_US = 2**63


class LabelMove(NamedTuple):
    """A label went to `snapshot`. `token` is the id of the access token that moved it."""

    snapshot: str
    time_us: int
    note: Note
    token: str | None

    @property
    def size_bytes(self) -> int:
        return len(pack(self))


def names_of(reader: Reader, doc_numbers: list[int]) -> list[list[str]]:
    """The labels of each document, sorted."""
    rows = reader.values_of(Space.DOCUMENT_ROWS, list(map(Table.LABEL_NAMES.key, doc_numbers)))
    return [unpack(row, "a list of labels") if row else [] for row in rows]


def names(reader: Reader, doc: Document) -> list[str]:
    return names_of(reader, [doc.number])[0]


def is_label(reader: Reader, doc: Document, ref: Ref | None) -> bool:
    return ref is not None and ref.is_tag and ref.name in names(reader, doc)


def sort_of(reader: Reader, doc: Document, ref: Ref) -> str:
    return "branch" if not ref.is_tag else "label" if is_label(reader, doc, ref) else "tag"


def _newest_first(time_us: int) -> bytes:
    return time_key(_END_US - time_us)


def history(
    reader: Reader, doc: Document, name: str, before_us: int | None, limit: int
) -> list[LabelMove]:
    """A label's moves before that time, newest first."""
    after = b"" if before_us is None else _newest_first(before_us)
    rows = Table.LABEL_HISTORY.scan(reader, doc.number, ref_key(name), after, limit)
    fields = (unpack(row, "a label's history") for _, row in rows)
    return [LabelMove(to.hex(), time_us, Note(*note), token) for to, time_us, note, token in fields]


def ever_named(reader: Reader, doc: Document, ref: Ref) -> Iterator[str]:
    """For gc: each snapshot that `ref` has named, if it is a label."""
    if not is_label(reader, doc, ref):
        return

    def fetch(reader: Reader, before_us: int | None) -> list[LabelMove]:
        return history(reader, doc, ref.name, before_us, paging.PAGE_SIZE)

    for page in paging.pages(paging.within(reader), fetch, None, lambda move: move.time_us):
        yield from (move.snapshot for move in page)


def record_moves(
    writer: Writer, doc: Document, name: str, moves: list[LabelMove], caller: Caller | None
) -> None:
    """Adds to a label's history, and moves its ref. It makes the label if there is none."""
    if is_new := name not in (known := names(writer, doc)):
        limits.LABELS_PER_DOCUMENT.check(len(known) + 1)
        writer.require_format(FORMAT)
        Table.LABEL_NAMES.set(writer, doc.number, b"", pack(sorted([*known, name])))
    for move in moves:
        key = ref_key(name) + _newest_first(move.time_us)
        Table.LABEL_HISTORY.set(
            writer, doc.number, key, pack((bytes.fromhex(move.snapshot), *move[1:]))
        )
    last = moves[-1]
    ref = Ref(name, last.snapshot, True, max(last.time_us, next_time(writer.ref(doc, name))))
    writer.move_ref(doc, ref, "create" if is_new else "reset", last.note)
    authorship.record_move(writer, doc, ref, caller)


def move_label(writer: Writer, doc: Document, op: MoveLabel, snapshot: str) -> None:
    ref = writer.ref(doc, op.name)
    current = ref.snapshot if ref else None
    if ref and current and (sort := sort_of(writer, doc, ref)) != "label":
        raise AlreadyExistsError(f"{doc.name!r} already has a {sort} {op.name!r}")
    if op.expect is not None and not (current or "").startswith(op.expect):
        place = f"is at {current}, not" if current else "does not exist, and so is not"
        raise ConflictError(f"{op.name!r} of {doc.name!r} {place} at the expected {op.expect}")
    move = LabelMove(snapshot, next_time(ref), op.note, op.caller.token if op.caller else None)
    record_moves(writer, doc, op.name, [move], op.caller)


def as_moves(
    reader: Reader, doc: Document, name: str, before_us: int | None, limit: int
) -> list[Move]:
    """`history` in the form of log entries. They outlast the log, and so have no position."""
    found = history(reader, doc, name, before_us, limit + 1)
    actions: list[Action] = ["reset" if move is not found[-1] else "create" for move in found]
    return [
        Move(0, doc.number, doc.name, name, True, action, *move, is_label=True)
        for action, move in zip(actions[:limit], found, strict=False)
    ]
