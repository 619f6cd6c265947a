"""Bisections of a folder's log, which can be read only forwards and has no index by time."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import TypeAlias

from hropedb.storage.records import Move

_PROBE_ENTRIES = 32

EntriesAfter: TypeAlias = Callable[[int], Iterator[Move]]


def move_soon_after(entries_after: EntriesAfter, later: Move, time_us: int) -> Move:
    """An early move of the same ref as `later` that is later than `time_us` too.

    Where a probe meets no move of that ref, the first pass goes by the times of other entries,
    and the second goes on towards the best move so far.
    """
    low = 0
    for goes_by_others in (True, False):
        high = later.position
        while high - low > _PROBE_ENTRIES:
            middle, seen = (low + high) // 2, None
            entries = takewhile(lambda move: move.position < high, entries_after(middle))  # noqa: B023
            for seen in islice(entries, _PROBE_ENTRIES):
                if (seen.doc_number, seen.ref) == (later.doc_number, later.ref):
                    is_earlier = seen.time_us > time_us
                    later = seen if is_earlier else later
                    break
            else:
                is_earlier = seen is None or (goes_by_others and seen.time_us > time_us)
            low, high = (low, middle + 1) if is_earlier else (middle, high)
    return later


def last_position_before(entries_after: EntriesAfter, before: int) -> int:
    """That of the last entry below `before`, or 0."""
    low, high = 0, before - 1
    while low < high:
        first = next(entries_after(middle := (low + high) // 2), None)
        low, high = (first.position, high) if first and first.position <= high else (low, middle)
    return low
