"""Diffs two sequences in memory, through the C kernel, within a limit on its work."""

from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from hropedb.rope.content import Kind
from hropedb.versioning._native import ffi, lib

# In steps of the search in C, of a few nanoseconds each.
_BUDGET = 1 << 29
_SYMBOL_COST = 48
_HUNK_COST = 1024  # so that a diff has fewer edits than one call may apply
_SEARCH_PER_CALL, _SEARCH_PER_SYMBOL = 1 << 23, 64


class Hunk(NamedTuple):
    """[a_start, a_stop) of the old content is replaced by [b_start, b_stop) of the new."""

    a_start: int
    a_stop: int
    b_start: int
    b_stop: int

    @property
    def a_size(self) -> int:
        return self.a_stop - self.a_start

    @property
    def b_size(self) -> int:
        return self.b_stop - self.b_start

    def through(self, last: "Hunk") -> "Hunk":
        return Hunk(self.a_start, last.a_stop, self.b_start, last.b_stop)

    def without(self, prefix: int, suffix: int) -> "Hunk":
        a_start, a_stop, b_start, b_stop = self
        return Hunk(a_start + prefix, a_stop - suffix, b_start + prefix, b_stop - suffix)

    def moved(self, a_offset: int, b_offset: int) -> "Hunk":
        a_start, a_stop, b_start, b_stop = self
        return Hunk(a_start + a_offset, a_stop + a_offset, b_start + b_offset, b_stop + b_offset)


def located(
    hunks: Iterable[Hunk], a_offsets: Sequence[int], b_offsets: Sequence[int]
) -> Iterator[Hunk]:
    """Converts hunks from indices of lines or items to offsets in bytes."""
    for a_start, a_stop, b_start, b_stop in hunks:
        yield Hunk(a_offsets[a_start], a_offsets[a_stop], b_offsets[b_start], b_offsets[b_stop])


class Budget:
    """The work that one diff may still do. Once it is spent, hunks stay as wide as they are."""

    def __init__(self) -> None:
        self._steps = _BUDGET

    def spend(self, symbols: int = 0, hunks: int = 0) -> bool:
        """Takes nothing, and returns False, if there is not enough."""
        steps = symbols * _SYMBOL_COST + hunks * _HUNK_COST
        if steps > self._steps:
            return False
        self._steps -= steps
        return True

    def align(self, a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Hunk]:
        """The hunks that turn `a` into `b`. Call `spend` for their symbols first."""
        numbers: dict[Hashable, int] = {}
        fresh = count()
        a_symbols, b_symbols = (
            ffi.from_buffer("uint32_t[]", array("I", map(numbers.setdefault, side, fresh)))
            for side in (a, b)
        )
        allowed = min(self._steps, _SEARCH_PER_CALL + _SEARCH_PER_SYMBOL * (len(a) + len(b)))
        effort, hunks = (
            ffi.new("int64_t *", allowed),
            ffi.new("hdiff_hunk[]", min(len(a), len(b)) + 1),
        )
        found = lib.hdiff_align(a_symbols, len(a), b_symbols, len(b), effort, hunks)
        if found == lib.HDIFF_NO_MEMORY:
            raise MemoryError
        self._steps -= allowed - effort[0]
        if not self.spend(hunks=found):
            return [Hunk(0, len(a), 0, len(b))]
        return [Hunk(h.a_start, h.a_stop, h.b_start, h.b_stop) for h in hunks[0:found]]


def starts_item(data: bytes, offset: int, kind: Kind) -> bool:
    """`data` must itself start with an item."""
    if kind == "text":
        return offset >= len(data) or data[offset] & 0xC0 != 0x80
    return kind == "bytes" or offset % 4 == 0


def common_prefix(a: bytes, b: bytes, kind: Kind) -> int:
    """In bytes, of whole items."""
    size: int = lib.hdiff_prefix(a, len(a), b, len(b))
    while not starts_item(a, size, kind):
        size -= 1
    return size


def differing_part(a: bytes, b: bytes, kind: Kind) -> Hunk:
    """All but the whole items that the two have in common at their ends."""
    prefix = common_prefix(a, b, kind)
    suffix = min(lib.hdiff_suffix(a, len(a), b, len(b)), len(a) - prefix, len(b) - prefix)
    while not starts_item(a, len(a) - suffix, kind):
        suffix -= 1
    return Hunk(0, len(a), 0, len(b)).without(prefix, suffix)
