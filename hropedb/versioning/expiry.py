"""What has to be remembered, and what forgotten, when gc expires a ref's moves from the log."""

from array import array
from collections.abc import Container, Sequence
from functools import partial
from itertools import chain, pairwise

from hropedb.storage import paging
from hropedb.storage.backend import Backend, Writer
from hropedb.storage.records import Document, Move
from hropedb.versioning import as_of, authorship


def prepare_to_expire(
    backend: Backend, doc: Document, ref: str, until_us: int, kept: Container[str]
) -> Sequence[int]:
    """The positions of the ref's moves that may now be dropped, oldest first.

    The newest move up to `until_us` stays, since it says where the ref stood then. Call this before
    dropping the snapshots that are not `kept`.
    """
    expired = (move for move in paging.moves(backend.read, doc, ref) if move.time_us <= until_us)
    positions, jumps = array("q"), list[tuple[Move, Move | None]]()
    abandoned: list[tuple[Move, str]] = []

    def is_there(writer: Writer) -> bool:
        return (current := writer.document(doc.name)) is not None and current.number == doc.number

    def remember(writer: Writer, jumps: list[tuple[Move, Move | None]]) -> None:
        if is_there(writer):
            for move, before in jumps:
                as_of.remember_jump(writer, doc, move, before)
            authorship.forget_moves(writer, [m for m, _ in jumps if m.position != positions[0]])

    def remember_rest(writer: Writer, jump: Move, last: tuple[int, str]) -> None:
        if is_there(writer):
            as_of.remember_last_kept(writer, doc, jump, *last)

    for move, before in pairwise(chain(expired, [None])):
        if move is None or not (before or positions):
            break
        positions.append(move.position)
        if move.action != "commit" or (before and before.snapshot is None):
            jumps.append((move, before))
            if before and before.snapshot and before.snapshot not in kept:
                abandoned.append((move, before.snapshot))
        if jumps and (before is None or len(jumps) == paging.PAGE_SIZE):
            backend.write(partial(remember, jumps=jumps), [doc.name])
            jumps = []
    for jump, head in abandoned:
        if last := backend.read(partial(as_of.last_kept, doc=doc, snapshot=head, kept=kept)):
            backend.write(partial(remember_rest, jump=jump, last=last), [doc.name])
    return positions[:0:-1]
