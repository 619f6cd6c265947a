"""Lets a sync of many refs compare only those that have moved since the last one.

After a sync that refused nothing, the target keeps a bookmark: where each store's log then ended.
Every ref of the source was in the target at that point. So the next sync needs only the refs that
have moved in the source since, and those that have been reset or deleted in the target.
"""

from collections.abc import Callable
from functools import partial

from hropedb import limits
from hropedb.storage import log, paging
from hropedb.storage.backend import Reader
from hropedb.storage.records import Document, Move
from hropedb.sync.peer import LogPoint, MovedRefs
from hropedb.versioning import feed

LIFE_SECONDS = 30 * 24 * 3600
MIN_REFS = 500
"""A sync of fewer refs compares them all, and leaves no bookmark."""

MAX_LOG_ENTRIES = 1_000_000


def _point_at(reader: Reader, position: int) -> LogPoint:
    found = reader.changes(position - 1, 1) if position else []
    return LogPoint(position, found[0].time_us if found and found[0].position == position else 0)


def log_end(reader: Reader) -> LogPoint:
    return _point_at(reader, reader.last_position())


def _is_backwards(move: Move) -> bool:
    return move.action == "delete" or (move.action == "reset" and not move.is_tag)


def moved_since(
    reader: Reader, covers: Callable[[str], bool], since: LogPoint, most: int, backwards: bool
) -> MovedRefs | None:
    """None if the log does not tell, or has more than `most` entries since."""
    if not log.is_whole_since(reader, since.position) or _point_at(reader, since.position) != since:
        return None
    first: dict[tuple[str, str], Move] = {}
    is_live: dict[tuple[str, str], bool] = {}
    for page in paging.changes(paging.within(reader), since.position):
        purged = feed.purged_names(reader, page)
        for move in page:
            if move.doc is None and (not purged.get(move) or covers(purged[move])):
                return None
            if (
                move.doc
                and move.ref
                and covers(move.doc)
                and (_is_backwards(move) or not backwards)
            ):
                ref = move.doc, "" if move.action == "attrs" else move.ref
                first.setdefault(ref, move)
                is_live[ref] = move.snapshot is not None
        if (most := most - len(page)) < 0 or len(first) > limits.SYNC_ITEMS.most:
            return None
    added = sum(is_live.values()) - sum(map(partial(_was_live, reader), first.values()))
    return MovedRefs(log_end(reader), sorted(first), added)


def _was_live(reader: Reader, move: Move) -> bool:
    before = reader.moves(
        Document(move.doc_number, move.doc or "", None), move.ref, move.position, 1
    )
    return bool(before and before[0].snapshot)
