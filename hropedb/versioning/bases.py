"""Finds a recent snapshot that new content resembles, so that only the difference is built.

A request mostly repeats an earlier one, often under another name. Each long write leaves hashes of
short samples of its content, and the next one looks up its own, from the end backwards.
"""

from array import array
from typing import NamedTuple

from hropedb.rope.content import Flat
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import Record

SHORTEST = 4 << 10
LONGEST = 2 << 20
"""Content between these lengths is built against a base."""

_STRIDE, _SAMPLE, _SEARCH = 16 << 10, 64, 1 << 10
_SAMPLES_KEPT = 1 << 14


class Resemblance(NamedTuple):
    record: Record
    is_close: bool
    """Whether the two agree somewhere in the second half of the new content."""


def samples(content: Flat) -> list[int]:
    """A sample starts at the next "k", a rare letter, so it outlasts a shift of a few items."""
    starts = range(_STRIDE, len(content) - _SEARCH - _SAMPLE, _STRIDE)
    if isinstance(content, array):
        return [hash((at, content[at : at + _SAMPLE].tobytes())) for at in starts]
    find, anchor = content.find, "k" if isinstance(content, str) else b"k"
    sampled = []
    for at in starts:
        start = max(at, find(anchor, at, at + _SEARCH))  # type: ignore[arg-type]
        sampled.append(hash((at, content[start : start + _SAMPLE])))
    return sampled


class Bases:
    """Thread-safe. What it finds is a guess, and may no longer be stored."""

    def __init__(self) -> None:
        self._records = BoundedCache[int, Record](_SAMPLES_KEPT)

    def find(self, sampled: list[int]) -> Resemblance | None:
        for index in reversed(range(len(sampled))):
            if record := self._records.get(sampled[index]):
                return Resemblance(record, 2 * index + 1 >= len(sampled))
        return None

    def note(self, sampled: list[int], record: Record) -> None:
        if sampled:
            self._records.put(sampled[0], record)  # which makes room, if need be
            self._records.update(dict.fromkeys(sampled, record))
