"""Carrying labels, with their history, from one peer to another.

The target's label follows the source's if the source's named the same snapshot when the target's
last moved, or at any time since. The source's later moves are then added to the target's history.
So a label that has moved on both sides is refused until it is put on one snapshot in both.
"""

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

from hropedb.sync.peer import BATCH_BYTES, PAGE_ITEMS, HistoryRange, Label, Peer, SnapshotName
from hropedb.versioning.labels import LabelMove

Outcome: TypeAlias = Literal["created", "advanced", "unchanged"]

MOVED_ON_BOTH_SIDES = "is a label that has moved on both sides"


class LabelRefusedError(Exception):
    """Its argument is the reason."""


def _moves_since(peer: Peer, label: Label, time_us: int | None) -> list[LabelMove]:
    """Oldest first, from the move that was in force at that time, if there was one."""
    moves: list[LabelMove] = []
    while page := peer.label_history(label.doc, label.name, moves[-1].time_us if moves else None):
        for move in page:
            moves.append(move)
            if time_us is not None and move.time_us <= time_us:
                return moves[::-1]
    return moves[::-1]


def _moves_after_agreement(peer: Peer, label: Label, other: Label) -> list[LabelMove] | None:
    """The moves that bring `other` up to `label`, or None if `label` does not follow from it."""
    moves = _moves_since(peer, label, other.time_us)
    for index, move in enumerate(moves):
        if move.snapshot == other.snapshot:
            return [later for later in moves[index:] if later.time_us > other.time_us]
    return None


def _batches(moves: list[LabelMove]) -> Iterator[list[LabelMove]]:
    batch, size_bytes = list[LabelMove](), 0
    for move in moves:
        batch.append(move)
        size_bytes += move.size_bytes
        if len(batch) == PAGE_ITEMS or size_bytes > BATCH_BYTES or move is moves[-1]:
            yield batch
            batch, size_bytes = [], 0


def sync_label(
    source: Peer,
    target: Peer,
    ours: Label,
    theirs: Label | None,
    copy_history: Callable[[list[HistoryRange]], object],
    lease: bytes,
) -> Outcome:
    """Raises `LabelRefusedError` if the target's label has to stay as it is."""
    if theirs is None:
        moves = _moves_since(source, ours, None)
    elif (later := _moves_after_agreement(source, ours, theirs)) is not None:
        moves = later
    elif _moves_after_agreement(target, theirs, ours) is not None:
        moves = []
    else:
        raise LabelRefusedError(MOVED_ON_BOTH_SIDES)
    last_us = theirs.time_us if theirs else None
    for batch in _batches(moves):
        named = [SnapshotName(ours.doc, snapshot) for snapshot in {move.snapshot for move in batch}]
        if missing := [
            o.snapshot for o, has in zip(named, target.has(named), strict=True) if not has
        ]:
            heads = target.find([(ours.doc, "main"), (ours.doc, ours.name)])
            copy_history(
                [HistoryRange(ours.doc, missing, [h.snapshot for h in heads if h.snapshot])]
            )
        if reason := target.move_label(lease, ours.doc, ours.name, last_us, batch):
            raise LabelRefusedError(reason)
        last_us = batch[-1].time_us
    return "unchanged" if not moves else "advanced" if theirs else "created"
