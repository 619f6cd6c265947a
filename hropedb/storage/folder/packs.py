"""Packs in LMDB, and the index that finds a node's pack."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, repeat
from struct import Struct
from typing import TYPE_CHECKING

from hropedb.errors import CorruptionError
from hropedb.rope.calls import FINGERPRINT_SIZE, split_fingerprints
from hropedb.storage.backend import Location, NewPack, Search
from hropedb.storage.folder.files import Files
from hropedb.storage.folder.loose import FIRST_LOOSE, LoosePacks
from hropedb.storage.folder.overlay import Table
from hropedb.storage.records import checked, with_checksum

if TYPE_CHECKING:
    import lmdb

# The index is the sorted duplicates of one key, which LMDB stores with no overhead at all.
INDEX_KEY = b"n"
_PREFIX_SIZE = 6
_INDEX_ENTRY = Struct(f">{_PREFIX_SIZE}sIH")  # the fingerprint's start, the pack, the slot
_PREFIXES = Struct(f"{_PREFIX_SIZE}s{FINGERPRINT_SIZE - _PREFIX_SIZE}x")
_FIRST_PLACE = bytes(_INDEX_ENTRY.size - _PREFIX_SIZE)
_LAST_PACK = b"cp"


def read_counter(row: bytes | None) -> int:
    return 0 if row is None else int.from_bytes(checked(row, "a counter"))


def _prefixes(fingerprints: bytes) -> Iterator[bytes]:
    return chain.from_iterable(_PREFIXES.iter_unpack(fingerprints))


def _index_entries(number: int, fingerprints: bytes) -> Iterator[bytes]:
    return map(_INDEX_ENTRY.pack, _prefixes(fingerprints), repeat(number), range(1 << 16))


class PackTables:
    __slots__ = ("_added_pack", "_dropped_pack", "dbs", "loose", "table", "txn")
    has_bucket = False

    def __init__(self, txn: "lmdb.Transaction[bytes]", files: Files, write: bool) -> None:
        self.txn, self.dbs = txn, files.dbs
        self.table = Table(txn, files.dbs.table, files.replay, write)
        self.loose = LoosePacks(self.table)
        self._added_pack = self._dropped_pack = False

    def only_grows(self) -> bool:
        """Whether this transaction has added a pack or a snapshot, and dropped no pack."""
        rows = self.table.pending.items()
        is_adding = self._added_pack or any(row and key[:1] == b"s" for key, row in rows)
        return is_adding and not self._dropped_pack

    def locate(
        self, fingerprints: bytes, search: Search, held: Collection[int] | None
    ) -> Iterator[Location]:
        hints: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))
        count, indexed = len(fingerprints) // FINGERPRINT_SIZE, set()
        for i, entry in self._index_matches(fingerprints):
            _, number, slot = _INDEX_ENTRY.unpack(entry)
            hints[number].extend((i, slot))
            indexed.add(i)
        for number, pairs in hints.items():
            yield Location(
                number,
                False,
                pairs,
                None if held is None or number in held else self.pack(number) or b"",
            )
        if search is Search.ALL or (search is Search.ANY and len(indexed) < count):
            if not self.loose.numbers():
                return
            names = enumerate(split_fingerprints(fingerprints))
            wanted = (pair for pair in names if search is Search.ALL or pair[0] not in indexed)
            yield from self.loose.locate(wanted, only_newest=search is Search.ANY)

    def _index_matches(self, fingerprints: bytes) -> Iterator[tuple[int, bytes]]:
        """A merge join. Seeks in order stay on a page, and one seek may rule out many nodes."""
        prefixes = list(_prefixes(fingerprints))
        order = sorted(range(len(prefixes)), key=prefixes.__getitem__)
        cursor, entry, last = self.txn.cursor(self.dbs.node_index), b"", b""
        seek, value = cursor.set_range_dup, cursor.value
        for i in order:
            if (prefix := prefixes[i]) > entry or prefix == last:
                if not seek(INDEX_KEY, prefix + _FIRST_PLACE):
                    return
                entry = value()
            while entry.startswith(prefix):
                yield i, entry
                entry, last = value() if cursor.next_dup() else b"", prefix

    def pack_numbers(self, loose: bool, after: int, limit: int) -> list[int]:
        if loose:
            numbers = self.loose.numbers()
            return list(range(max(numbers.start, after + 1), numbers.stop)[:limit])
        cursor = self.txn.cursor(self.dbs.packs)
        keys = cursor.iternext(values=False) if cursor.set_range((after + 1).to_bytes(4)) else ()
        return list(map(int.from_bytes, islice(keys, limit)))

    def pack(self, number: int) -> bytes | None:
        if number < FIRST_LOOSE:
            return self.txn.get(number.to_bytes(4), None, self.dbs.packs)
        return self.loose.blob(number)

    def packs(self, numbers: Sequence[int]) -> list[bytes | None]:
        return list(map(self.pack, numbers))

    def object_of(self, number: int) -> str:
        return ""

    def shelve(self, packs: list[NewPack]) -> list[NewPack]:
        return packs

    def has_packs(self, numbers: Collection[int]) -> bool:
        cursor = self.txn.cursor(self.dbs.packs)
        loose = self.loose.numbers()
        return all(
            cursor.set_key(number.to_bytes(4)) if number < FIRST_LOOSE else number in loose
            for number in numbers
        )

    def add_packs(self, packs: Collection[NewPack]) -> list[int]:
        self._added_pack |= bool(packs)
        entries: list[bytes] = []
        numbers = [
            self.loose.add(pack) if pack.loose else self._add_packed(pack, entries)
            for pack in packs
        ]
        if entries:
            entries.sort()
            self.txn.cursor(self.dbs.node_index).putmulti(zip(repeat(INDEX_KEY), entries))
        return numbers

    def _add_packed(self, pack: NewPack, index_entries: list[bytes]) -> int:
        self.table.must_fold = True
        # Not in `pending`, which a savepoint could roll back while the pack stayed.
        number = read_counter(self.txn.get(_LAST_PACK, None, self.dbs.table)) + 1
        self.txn.put(_LAST_PACK, with_checksum(number.to_bytes(4)), db=self.dbs.table)
        if not self.txn.put(number.to_bytes(4), pack.blob, overwrite=False, db=self.dbs.packs):
            raise CorruptionError("the count of packs is missing")
        index_entries += _index_entries(number, pack.fingerprints)
        return number

    def wants_packing(self) -> bool:
        return self.loose.needs_packing

    def drop_pack(self, number: int, fingerprints: bytes | None) -> None:
        self._dropped_pack = True
        if number >= FIRST_LOOSE:
            self.loose.drop(number)
            return
        self.table.must_fold = True
        if fingerprints is None:
            index = self.txn.cursor(self.dbs.node_index).iternext(keys=False)
            entries = [entry for entry in index if _INDEX_ENTRY.unpack(entry)[1] == number]
        else:
            entries = list(_index_entries(number, fingerprints))
        for entry in entries:
            self.txn.delete(INDEX_KEY, entry, self.dbs.node_index)
        self.txn.delete(number.to_bytes(4), db=self.dbs.packs)
