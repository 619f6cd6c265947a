"""An ordered table whose small commits cost one LMDB put.

A commit changes a few keys far apart, and LMDB would write a path of pages for each. Here it is
one appended entry instead. Each process replays the entries into a dictionary that it lays over
the table, and every so often a writer folds them all into the table itself.
"""

import threading
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from hropedb.errors import CorruptionError
from hropedb.storage.records import pack, unpack

if TYPE_CHECKING:
    import lmdb

T = TypeVar("T")

_ENTRY = b"\xff"  # entries are in LMDB's main database, after the names of the others
_MAX_ENTRIES = 1024
_MAX_BYTES = 4 << 20
_MAX_KEYS_PER_ENTRY = 1024
_VALUES = {bytes, type(None)}

Changes: TypeAlias = dict[bytes, bytes | None]
_Version: TypeAlias = "tuple[int, bytes | None, _Version | None]"  # entry number, value, older


def _checksum(changes: Changes) -> int:
    """Of the keys alone. Values carry their own checks, so damage to one harms no other."""
    return zlib.crc32(b"".join(changes))


def write_entry(txn: "lmdb.Transaction[bytes]", number: int, changes: Changes) -> int:
    """Returns its size."""
    txn.put(_ENTRY + number.to_bytes(8), entry := pack((_checksum(changes), changes)))
    return len(entry)


def _read_entry(entry: bytes) -> Changes:
    match unpack(entry, "the journal"):
        case [int(checksum), dict(changes)]:
            try:
                if checksum == _checksum(changes) and set(map(type, changes.values())) <= _VALUES:
                    return changes
            except TypeError:
                pass
    raise CorruptionError("the journal is damaged")


class _Overlay:
    """The entries since one fold. It only grows, so older readers can go on using it."""

    def __init__(self, first: int) -> None:
        self.first, self.last = first, first - 1
        self.size_bytes = 0
        self.versions: dict[bytes, _Version] = {}
        self.derived: dict[type, Any] = {}
        self._ordered: list[bytes] = []

    def add(self, changes: Changes, size_bytes: int) -> None:
        versions, number = self.versions, self.last + 1
        for key, value in changes.items():
            versions[key] = (number, value, versions.get(key))
        self.last = number
        self.size_bytes += size_bytes

    def keys_from(self, start: bytes) -> list[bytes]:
        ordered = self._ordered
        if len(ordered) < len(self.versions):
            ordered = self._ordered = sorted(ordered + list(self.versions)[len(ordered) :])
        return ordered[bisect_left(ordered, start) :]


class Journal:
    """What this process has replayed of one environment. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._overlay = _Overlay(-1)
        self._newest_view = (-1, self._overlay, 0)

    def view(self, txn: "lmdb.Transaction[bytes]", last_txn_id: int) -> tuple[_Overlay, int]:
        """The overlay for a transaction that follows that commit, and its last entry's number."""
        seen_id, overlay, last = self._newest_view
        if seen_id == last_txn_id:
            return overlay, last
        cursor = txn.cursor()
        if not cursor.set_range(_ENTRY):
            raise CorruptionError("the journal is missing")
        first = int.from_bytes(cursor.key()[1:])
        cursor.last()
        last = int.from_bytes(cursor.key()[1:])
        with self._lock:
            overlay = self._overlay if self._overlay.first == first else _Overlay(first)
            while overlay.last < last:
                entry = txn.get(_ENTRY + (overlay.last + 1).to_bytes(8), b"")
                overlay.add(_read_entry(entry), len(entry))
            if last_txn_id > self._newest_view[0]:
                self._overlay, self._newest_view = overlay, (last_txn_id, overlay, last)
        return overlay, last

    def follow(self, txn_id: int, view: tuple[_Overlay, int], changes: Changes, size: int) -> None:
        """Takes in an entry that this process has just committed, to save reading it back."""
        overlay, last = view
        with self._lock:
            if overlay is self._overlay and overlay.last == last:
                overlay.add(changes, size)
                self._newest_view = (txn_id, overlay, last + 1)


class Table:
    """The table as one transaction sees it. Writes wait in `pending` until `flush`."""

    __slots__ = ("_base", "_last", "_overlay", "_txn", "must_fold", "pending")

    def __init__(
        self, txn: "lmdb.Transaction[bytes]", base: Any, view: tuple[_Overlay, int]
    ) -> None:
        self._txn, self._base = txn, base
        self._overlay, self._last = view
        self.pending: Changes = {}
        self.must_fold = False

    def get(self, key: bytes) -> bytes | None:
        if key in self.pending:
            return self.pending[key]
        version = self._overlay.versions.get(key)
        while version:
            if version[0] <= self._last:
                return version[1]
            version = version[2]
        return self._txn.get(key, None, self._base)

    def until_fold(self, sort: type[T]) -> T:
        """The one object of that class that this process's transactions share until a fold."""
        shared: T = self._overlay.derived.setdefault(sort, sort())
        return shared

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """In order, the items whose keys begin with `prefix`, from `prefix + start` on."""
        start = prefix + start
        changed = [key for key in self.pending if key >= start and key.startswith(prefix)]
        for key in self._overlay.keys_from(start):
            if not key.startswith(prefix):
                break
            if key not in self.pending:
                changed.append(key)
        changed.sort(reverse=True)
        cursor = self._txn.cursor(self._base)
        stored = cursor.set_range(start)
        while True:
            key = cursor.key() if stored else b""
            stored = stored and key.startswith(prefix)
            if changed and (not stored or changed[-1] <= key):
                if changed[-1] == key:
                    stored = cursor.next()
                if (value := self.get(key := changed.pop())) is not None:
                    yield key, value
            elif stored:
                yield key, cursor.value()
                stored = cursor.next()
            else:
                return

    def flush(self) -> int:
        """Returns the size of the new entry, or 0 if it folded or had nothing to write."""
        overlay = self._overlay
        if (
            self.must_fold
            or len(self.pending) > _MAX_KEYS_PER_ENTRY
            or self._last - overlay.first >= _MAX_ENTRIES
            or overlay.size_bytes > _MAX_BYTES
        ):
            self._fold()
        elif self.pending:
            return write_entry(self._txn, self._last + 1, self.pending)
        return 0

    def _fold(self) -> None:
        changes = {key: version[1] for key, version in self._overlay.versions.items()}
        for key, value in sorted((changes | self.pending).items()):
            if value is None:
                self._txn.delete(key, db=self._base)
            else:
                self._txn.put(key, value, db=self._base)
        for number in range(self._overlay.first, self._last + 1):
            self._txn.delete(_ENTRY + number.to_bytes(8))
        write_entry(self._txn, self._last + 1, {})
