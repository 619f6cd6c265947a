"""Loose packs are stored as rows of the table, so that a small commit is one journal entry.

Each row lists its own fingerprints, and each process indexes them in memory when it first needs to.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from struct import Struct

from hropedb.rope.calls import FINGERPRINT_SIZE, split_fingerprints
from hropedb.storage.backend import Location, NewPack
from hropedb.storage.folder.overlay import Changes, Table
from hropedb.storage.records import checked, with_checksum

FIRST_LOOSE = (1 << 32) + 1

_COUNTERS_KEY = b"cl"
_COUNTERS = Struct(">QII")  # the last number, and how many packs and bytes there are
_MAX_PACKS, _MAX_BYTES = 512, 1 << 20


def _key(number: int) -> bytes:
    return b"l" + number.to_bytes(8)


def _split(row: bytes) -> tuple[bytes, bytes]:
    end = 2 + int.from_bytes(row[:2]) * FINGERPRINT_SIZE
    return row[2:end], row[end:]


class _Index:
    """The slots of each fingerprint, by pack. Threads may extend it at once."""

    def __init__(self) -> None:
        self.slots: dict[bytes, dict[int, int]] = {}
        self.last = 0

    def extend(self, table: Table, numbers: range) -> None:
        for number in range(max(numbers.start, self.last + 1), numbers.stop):
            for slot, name in enumerate(
                split_fingerprints(_split(table.get(_key(number)) or b"")[0])
            ):
                self.slots.setdefault(name, {})[number] = slot
            self.last = number


class LoosePacks:
    """The loose packs as one transaction sees them. Their numbers are consecutive."""

    __slots__ = ("_own", "_table", "needs_packing")

    def __init__(self, table: Table) -> None:
        self._table = table
        self._own: tuple[Changes, _Index] | None = None
        self.needs_packing = False

    def _state(self) -> tuple[int, int, int]:
        row = self._table.get(_COUNTERS_KEY)
        return _COUNTERS.unpack(checked(row, "a counter")) if row else (FIRST_LOOSE - 1, 0, 0)

    def _set_state(self, last: int, count: int, size: int) -> None:
        self._table.pending[_COUNTERS_KEY] = with_checksum(_COUNTERS.pack(last, count, size))

    def numbers(self) -> range:
        last, count, _ = self._state()
        return range(last - count + 1, last + 1)

    def blob(self, number: int) -> bytes | None:
        if row := self._table.get(_key(number)):
            return _split(row)[1]
        return b"" if number in self.numbers() else None  # one that is lost is damaged

    def _indexes(self) -> Iterator[tuple[_Index, range]]:
        """The shared index of committed packs, and the index of this transaction's new ones."""
        table, numbers = self._table, self.numbers()
        committed = bisect_left(numbers, True, key=lambda number: _key(number) in table.pending)
        yield table.shared(_Index, numbers.start), numbers[:committed]
        if self._own is None or self._own[0] is not table.pending:  # a savepoint was rolled back
            self._own = table.pending, _Index()
        yield self._own[1], numbers[committed:]

    def locate(self, wanted: Iterable[tuple[int, bytes]], only_newest: bool) -> Iterator[Location]:
        indexes = list(self._indexes())
        for index, numbers in indexes:
            index.extend(self._table, numbers)
        hints: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))
        for i, name in wanted:
            places = [
                place
                for index, numbers in indexes
                if name in index.slots
                for place in list(index.slots[name].items())
                if place[0] in numbers
            ]
            for number, slot in places[-1:] if only_newest else places:
                hints[number].extend((i, slot))
        for number, pairs in hints.items():
            yield Location(number, True, pairs, self.blob(number))

    def add(self, pack: NewPack) -> int:
        last, count, size = self._state()
        last, count, size = last + 1, count + 1, size + len(pack.blob)
        slots = len(pack.fingerprints) // FINGERPRINT_SIZE
        self._table.pending[_key(last)] = slots.to_bytes(2) + pack.fingerprints + pack.blob
        self._set_state(last, count, size)
        # Only as a multiple of a limit is passed, so that one process packs, and not every writer.
        self.needs_packing |= count % _MAX_PACKS == 0 or size % _MAX_BYTES < len(pack.blob)
        return last

    def drop(self, number: int) -> None:
        last, count, size = self._state()
        assert number == last - count + 1, "loose packs go oldest first"
        self._set_state(last, count - 1, max(size - len(self.blob(number) or b""), 0))
        self._table.pending[_key(number)] = None
        self._table.must_fold = True  # which frees the journal of them
