"""Packs in LMDB, and the index that finds a node's pack."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice, repeat
from struct import Struct
from typing import TYPE_CHECKING

from hropedb.errors import CorruptionError
from hropedb.rope.calls import FINGERPRINT_SIZE, split_fingerprints
from hropedb.storage.backend import Location, NewPack, Search
from hropedb.storage.folder.files import Databases
from hropedb.storage.folder.journal import Table
from hropedb.storage.records import checked, with_checksum

if TYPE_CHECKING:
    import lmdb

# The index is the sorted duplicates of one key, which LMDB stores with no overhead at all.
INDEX_KEY = b"n"
_PREFIX_SIZE = 6
_INDEX_ENTRY = Struct(f">{_PREFIX_SIZE}sIH")  # the fingerprint's start, the pack, the slot
_PREFIXES = Struct(f"{_PREFIX_SIZE}s{FINGERPRINT_SIZE - _PREFIX_SIZE}x")
_FIRST_PLACE = bytes(_INDEX_ENTRY.size - _PREFIX_SIZE)

# Loose packs are rows of the table, so that they ride in a commit's one journal entry. They have
# no index: there are few, and each lists its own fingerprints.
_LOOSE = b"l"
_LOOSE_BASE = 1 << 32
_LOOSE_PILE = b"cl"
_PILE = Struct(">QII")  # the last number, and how many packs and bytes there are
_PILE_MAX_PACKS, _PILE_MAX_BYTES = 512, 1 << 20
_LAST_PACK = b"cp"


def _loose_key(number: int) -> bytes:
    return _LOOSE + number.to_bytes(8)


def _split_loose(row: bytes) -> tuple[bytes, bytes]:
    end = 2 + int.from_bytes(row[:2]) * FINGERPRINT_SIZE
    return row[2:end], row[end:]


def read_counter(row: bytes | None) -> int:
    return 0 if row is None else int.from_bytes(checked(row, "a counter"))


def _index_entries(number: int, fingerprints: bytes) -> list[bytes]:
    prefixes = chain.from_iterable(_PREFIXES.iter_unpack(fingerprints))
    return list(map(_INDEX_ENTRY.pack, prefixes, repeat(number), range(1 << 16)))


class PackTables:
    __slots__ = ("_dbs", "_pile_is_high", "_table", "_txn")

    def __init__(self, txn: "lmdb.Transaction[bytes]", dbs: Databases, table: Table) -> None:
        self._txn, self._dbs, self._table = txn, dbs, table
        self._pile_is_high = False

    def locate(
        self, fingerprints: bytes, search: Search, held: Collection[int]
    ) -> Iterator[Location]:
        hints: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))
        cursor = self._txn.cursor(self._dbs.node_index)
        seek, value, indexed = cursor.set_range_dup, cursor.value, set()
        for i, (prefix,) in enumerate(_PREFIXES.iter_unpack(fingerprints)):
            more = seek(INDEX_KEY, prefix + _FIRST_PLACE)
            while more and (entry := value())[:_PREFIX_SIZE] == prefix:
                _, number, slot = _INDEX_ENTRY.unpack(entry)
                hints[number].extend((i, slot))
                indexed.add(i)
                more = cursor.next_dup()
        for number, pairs in hints.items():
            yield Location(
                number, False, pairs, None if number in held else self.pack(number) or b""
            )
        elsewhere: dict[bytes, list[int]] = {}
        for i, name in enumerate(
            [] if search is Search.PACKED else split_fingerprints(fingerprints)
        ):
            if search is Search.ALL or i not in indexed:
                elsewhere.setdefault(name, []).append(i)
        if elsewhere:
            yield from self._locate_loose(elsewhere, search is Search.ANY)

    def _locate_loose(self, wanted: dict[bytes, list[int]], once: bool) -> Iterator[Location]:
        last, count, _ = self._pile()
        for number in range(last, last - count, -1):
            row = self._table.get(_loose_key(number)) or b""
            pairs = array("I")
            for slot in range(min(int.from_bytes(row[:2]), len(row) // FINGERPRINT_SIZE)):
                name = row[2 + slot * FINGERPRINT_SIZE : 2 + (slot + 1) * FINGERPRINT_SIZE]
                if name in wanted:
                    for i in wanted.pop(name) if once else wanted[name]:
                        pairs.extend((i, slot))
            if pairs:
                yield Location(number, True, pairs, _split_loose(row)[1])
                if not wanted:
                    return

    def _pile(self) -> tuple[int, int, int]:
        row = self._table.get(_LOOSE_PILE)
        return _PILE.unpack(checked(row, "a counter")) if row else (_LOOSE_BASE, 0, 0)

    def pack_numbers(self, loose: bool, after: int, limit: int) -> list[int]:
        if loose:
            last, count, _ = self._pile()
            return list(range(max(last - count, after) + 1, last + 1)[:limit])
        cursor = self._txn.cursor(self._dbs.packs)
        keys = cursor.iternext(values=False) if cursor.set_range((after + 1).to_bytes(4)) else ()
        return list(map(int.from_bytes, islice(keys, limit)))

    def pack(self, number: int) -> bytes | None:
        if number < _LOOSE_BASE:
            return self._txn.get(number.to_bytes(4), None, self._dbs.packs)
        if row := self._table.get(_loose_key(number)):
            return _split_loose(row)[1]
        last, count, _ = self._pile()
        return b"" if last - count < number <= last else None  # one that is lost is damaged

    def has_packs(self, numbers: Collection[int]) -> bool:
        cursor = self._txn.cursor(self._dbs.packs)
        return all(cursor.set_key(number.to_bytes(4)) for number in numbers)

    def add_packs(self, packs: Collection[NewPack]) -> list[int]:
        numbers, entries = [], []
        for pack in packs:
            numbers.append(self._add_loose(pack) if pack.loose else self._add_packed(pack))
            if not pack.loose:
                entries += _index_entries(numbers[-1], pack.fingerprints)
        if entries:
            entries.sort()
            self._txn.cursor(self._dbs.node_index).putmulti(zip(repeat(INDEX_KEY), entries))
        return numbers

    def _add_packed(self, pack: NewPack) -> int:
        # Not in `pending`, which a savepoint could roll back while the pack stayed.
        number = read_counter(self._txn.get(_LAST_PACK, None, self._dbs.table)) + 1
        self._txn.put(_LAST_PACK, with_checksum(number.to_bytes(4)), db=self._dbs.table)
        if not self._txn.put(number.to_bytes(4), pack.blob, overwrite=False, db=self._dbs.packs):
            raise CorruptionError("the count of packs is missing")
        return number

    def _add_loose(self, pack: NewPack) -> int:
        last, count, size = self._pile()
        last, count, size = last + 1, count + 1, size + len(pack.blob)
        slots = len(pack.fingerprints) // FINGERPRINT_SIZE
        self._table.pending[_loose_key(last)] = slots.to_bytes(2) + pack.fingerprints + pack.blob
        self._table.pending[_LOOSE_PILE] = with_checksum(_PILE.pack(last, count, size))
        self._pile_is_high = count >= _PILE_MAX_PACKS or size >= _PILE_MAX_BYTES
        return last

    def wants_packing(self) -> bool:
        return self._pile_is_high

    def drop_pack(self, number: int, fingerprints: bytes | None) -> None:
        if number >= _LOOSE_BASE:
            last, count, size = self._pile()
            assert number == last - count + 1, "loose packs go oldest first"
            size = max(size - len(self.pack(number) or b""), 0)
            self._table.pending[_LOOSE_PILE] = with_checksum(_PILE.pack(last, count - 1, size))
            self._table.pending[_loose_key(number)] = None
            self._table.must_fold = True
            return
        if fingerprints is None:
            index = self._txn.cursor(self._dbs.node_index).iternext(keys=False)
            entries = [entry for entry in index if _INDEX_ENTRY.unpack(entry)[1] == number]
        else:
            entries = _index_entries(number, fingerprints)
        for entry in entries:
            self._txn.delete(INDEX_KEY, entry, self._dbs.node_index)
        self._txn.delete(number.to_bytes(4), db=self._dbs.packs)
