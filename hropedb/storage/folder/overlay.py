"""An ordered table whose small commits go to the journal.

Each process replays the journal's entries into a dictionary that it lays over LMDB's table, and
every so often a writer folds them all into that table.
"""

import threading
import zlib
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from hropedb.errors import CorruptionError
from hropedb.storage.folder.journal import (
    START,
    Journal,
    JournalPosition,
    RetryReadError,
    next_round,
)
from hropedb.storage.records import checked, pack, unpack, with_checksum

if TYPE_CHECKING:
    import lmdb

T = TypeVar("T")

_ROUND_KEY = b"round"
_MAX_ENTRIES = 1024
_MAX_BYTES = 2 << 20
_MAX_KEYS_PER_ENTRY = 1024
_VALUES = {bytes, type(None)}

Changes: TypeAlias = dict[bytes, bytes | None]
_Version: TypeAlias = "tuple[int, bytes | None, _Version | None]"  # from which offset, value, older


def set_round(txn: "lmdb.Transaction[bytes]", name: bytes) -> None:
    txn.put(_ROUND_KEY, with_checksum(name))


def _checksum(changes: Changes) -> int:
    """The CRC of the keys. Each value has its own check, so damage to one harms no other."""
    return zlib.crc32(b"".join(changes))


def _read_entry(entry: bytes) -> Changes:
    match unpack(entry, "the journal"):
        case [int(checksum), dict(changes)]:
            try:
                if checksum == _checksum(changes) and set(map(type, changes.values())) <= _VALUES:
                    return changes
            except TypeError:
                pass
    raise CorruptionError("the journal is damaged")


def _with_prefix(ordered: list[bytes], prefix: bytes, start: bytes) -> list[bytes]:
    first = bisect_left(ordered, start)
    if first == len(ordered) or not ordered[first].startswith(prefix):
        return []
    stop = bisect_left(ordered, True, first, key=lambda key: not key.startswith(prefix))
    return ordered[first:stop]


class _Overlay:
    """The entries of one round. It only grows, so older readers can go on using it."""

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.position = START
        self.entries = 0
        self.versions: dict[bytes, _Version] = {}
        self._ordered: list[bytes] = []

    def add(self, entries: list[Changes], position: JournalPosition) -> None:
        """Readers see the entries only once `position` is set, so Ctrl-C can't expose half."""
        versions, offset = self.versions, position.offset
        for changes in entries:
            for key, value in changes.items():
                versions[key] = (offset, value, versions.get(key))
        self.entries += len(entries)
        self.position = position

    def sorted_keys(self) -> list[bytes]:
        ordered = self._ordered
        if len(ordered) < len(self.versions):
            ordered = self._ordered = sorted(ordered + list(self.versions)[len(ordered) :])
        return ordered


class Replay:
    """What this process has read of one store's journal. Thread-safe."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.derived: dict[type, tuple[int, Any]] = {}
        self._lock = threading.Lock()
        self._newest = (-1, _Overlay(b""))

    def overlay(self, txn: "lmdb.Transaction[bytes]", write: bool) -> _Overlay:
        """The overlay of the transaction's round, brought up to the journal's end."""
        last_commit = txn.id() - write
        seen, overlay = self._newest
        if seen != last_commit:
            name = checked(txn.get(_ROUND_KEY, b""), "the number of the journal's round")
            with self._lock:
                seen, overlay = self._newest
                if overlay.name != name:
                    overlay = _Overlay(name)
                if seen < last_commit:
                    self._newest = last_commit, overlay
        if not self.journal.ends_at(overlay.position):
            (self._recover if write else self._catch_up)(overlay)
        return overlay

    def _catch_up(self, overlay: _Overlay) -> None:
        """Reads new entries. Raises if a dead writer left one, so that it is recovered now."""
        if not (position := self._read(overlay)).found:
            has_writer = self.journal.is_being_written()
            if self._read(overlay) == position and not has_writer:
                if not self.journal.is_read_only:
                    raise RetryReadError
                self._recover_in_memory(overlay, position)

    def _recover_in_memory(self, overlay: _Overlay, position: JournalPosition) -> None:
        try:
            entries, end = self.journal.read_tail(position)
        except CorruptionError:
            if self._read(overlay) == position:
                raise
            raise RetryReadError from None  # a writer has come, recovered it and gone on
        with self._lock:
            if overlay.position == position:
                overlay.add(list(map(_read_entry, entries)), end)

    def _recover(self, overlay: _Overlay) -> None:
        try:
            if not (position := self._read(overlay)).found:
                self.journal.recover(position)
                self._read(overlay)
        except RetryReadError:
            raise self.journal.damage() from None

    def _read(self, overlay: _Overlay) -> JournalPosition:
        with self._lock:
            entries, position = self.journal.read(overlay.name, overlay.position)
            overlay.add(list(map(_read_entry, entries)), position)
        return position

    def append(
        self, overlay: _Overlay, position: JournalPosition, changes: Changes, entry: bytes
    ) -> None:
        end = self.journal.append(overlay.name, position, entry)
        with self._lock:
            if overlay.position.offset < end.offset:
                overlay.add([changes], end)


class Table:
    """The table as one transaction sees it. Writes wait in `pending` until `flush`."""

    __slots__ = (
        "_base",
        "_overlay",
        "_pending_order",
        "_replay",
        "_txn",
        "must_fold",
        "pending",
        "position",
    )

    def __init__(
        self, txn: "lmdb.Transaction[bytes]", base: Any, replay: Replay, write: bool
    ) -> None:
        self._txn, self._base, self._replay = txn, base, replay
        self._overlay = replay.overlay(txn, write)
        self.position = self._overlay.position
        self.pending: Changes = {}
        self._pending_order: tuple[Changes | None, list[bytes]] = None, []
        self.must_fold = False
        """Set by code that writes to LMDB directly, so that the whole commit goes there."""

    def get(self, key: bytes) -> bytes | None:
        if key in self.pending:
            return self.pending[key]
        version = self._overlay.versions.get(key)
        while version:
            if version[0] <= self.position[1]:
                return version[1]
            version = version[2]
        return self._txn.get(key, None, self._base)

    def shared(self, cls: type[T], generation: int) -> T:
        """An instance of `cls` that all transactions share, until `generation` changes."""
        known = self._replay.derived.get(cls)
        if known is None or known[0] != generation:
            known = self._replay.derived[cls] = generation, cls()
        shared: T = known[1]
        return shared

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """In order, the items whose keys begin with `prefix`, from `prefix + start` on."""
        start = prefix + start
        orders = self._overlay.sorted_keys(), self._sorted_pending()
        found = {key for ordered in orders for key in _with_prefix(ordered, prefix, start)}
        changed = sorted(found, reverse=True)
        cursor = self._txn.cursor(self._base)
        for key in cursor.iternext(values=False) if cursor.set_range(start) else ():
            if not key.startswith(prefix):
                break
            while changed and changed[-1] <= key:
                if (value := self.get(newer := changed.pop())) is not None:
                    yield newer, value
            if key not in found:
                yield key, cursor.value()
        for key in reversed(changed):
            if (value := self.get(key)) is not None:
                yield key, value

    def _sorted_pending(self) -> list[bytes]:
        """Kept in order, so that the scans of a large transaction don't each read all of it."""
        if self._pending_order[0] is not self.pending:  # new, or a savepoint was rolled back
            self._pending_order = self.pending, []
        ordered = self._pending_order[1]
        if (count := len(self.pending) - len(ordered)) > _MAX_KEYS_PER_ENTRY:
            ordered[:] = sorted(self.pending)
        else:
            for key in islice(reversed(self.pending), count):
                insort(ordered, key)
        return ordered

    def request_fold(self) -> None:
        """Makes `flush` fold the journal, unless that is empty."""
        self.must_fold |= self._overlay.entries > 0

    def flush(self) -> None:
        """Commits `pending` to the journal if it is small, and otherwise folds into LMDB."""
        overlay, pending = self._overlay, self.pending
        if not (pending or self.must_fold):
            return
        is_small = not self.must_fold and len(pending) <= _MAX_KEYS_PER_ENTRY
        if is_small and overlay.entries < _MAX_ENTRIES:
            entry = pack((_checksum(pending), pending))
            if self.position.offset + len(entry) <= _MAX_BYTES:
                self._replay.append(overlay, self.position, pending, entry)
                return
        self._fold()

    def _fold(self) -> None:
        self.must_fold = True
        changes = {key: version[1] for key, version in self._overlay.versions.items()}
        for key, value in sorted((changes | self.pending).items()):
            if value is None:
                self._txn.delete(key, db=self._base)
            else:
                self._txn.put(key, value, db=self._base)
        set_round(self._txn, next_round(self._overlay.name))
