"""An ordered table whose small commits go to the journal.

Each process replays the journal's entries into a dictionary that it lays over LMDB's table, and
every so often a writer folds them all into that table.
"""

import threading
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from hropedb.errors import CorruptionError
from hropedb.storage.folder.journal import (
    START,
    Journal,
    JournalPosition,
    UnsettledError,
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
    """Of the keys alone. Values carry their own checks, so damage to one harms no other."""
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


class _Overlay:
    """The entries of one round. It only grows, so older readers can go on using it."""

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.place = START
        self.entries = 0
        self.versions: dict[bytes, _Version] = {}
        self._ordered: list[bytes] = []

    def add(self, entries: list[Changes], place: JournalPosition) -> None:
        """They count only once `place` is set, so Ctrl-C can't leave half of one."""
        versions, offset = self.versions, place.offset
        for changes in entries:
            for key, value in changes.items():
                versions[key] = (offset, value, versions.get(key))
        self.entries += len(entries)
        self.place = place

    def keys_from(self, start: bytes) -> list[bytes]:
        ordered = self._ordered
        if len(ordered) < len(self.versions):
            ordered = self._ordered = sorted(ordered + list(self.versions)[len(ordered) :])
        return ordered[bisect_left(ordered, start) :]


class Replay:
    """What this process has read of one store's journal. Thread-safe."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.derived: dict[type, tuple[int, Any]] = {}
        self._lock = threading.Lock()
        self._newest = (-1, _Overlay(b""))

    def overlay(self, txn: "lmdb.Transaction[bytes]", write: bool) -> _Overlay:
        """That of the transaction's round, with every commit that has returned."""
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
        if not self.journal.ends_at(overlay.place):
            (self._recover if write else self._catch_up)(overlay)
        return overlay

    def _catch_up(self, overlay: _Overlay) -> None:
        """An entry whose writer has gone lands now or never, and not at some later write."""
        if not (place := self._read(overlay)).found:
            has_writer = self.journal.is_being_written()
            if self._read(overlay) == place and not has_writer:
                raise UnsettledError

    def _recover(self, overlay: _Overlay) -> None:
        try:
            if not (place := self._read(overlay)).found:
                self.journal.recover(place)
                self._read(overlay)
        except UnsettledError:
            raise self.journal.damage() from None

    def _read(self, overlay: _Overlay) -> JournalPosition:
        with self._lock:
            entries, place = self.journal.read(overlay.name, overlay.place)
            overlay.add(list(map(_read_entry, entries)), place)
        return place

    def append(
        self, overlay: _Overlay, place: JournalPosition, changes: Changes, entry: bytes
    ) -> None:
        end = self.journal.append(overlay.name, place, entry)
        with self._lock:
            if overlay.place.offset < end.offset:
                overlay.add([changes], end)


class Table:
    """The table as one transaction sees it. Writes wait in `pending` until `flush`."""

    __slots__ = ("_base", "_overlay", "_place", "_replay", "_txn", "must_fold", "pending")

    def __init__(
        self, txn: "lmdb.Transaction[bytes]", base: Any, replay: Replay, write: bool
    ) -> None:
        self._txn, self._base, self._replay = txn, base, replay
        self._overlay = replay.overlay(txn, write)
        self._place = self._overlay.place
        self.pending: Changes = {}
        self.must_fold = False
        """Whoever writes to LMDB itself sets this, so that there is one commit point."""

    def get(self, key: bytes) -> bytes | None:
        if key in self.pending:
            return self.pending[key]
        version = self._overlay.versions.get(key)
        while version:
            if version[0] <= self._place[1]:
                return version[1]
            version = version[2]
        return self._txn.get(key, None, self._base)

    def shared(self, sort: type[T], generation: int) -> T:
        """The one object of that class that this process's transactions share, until a new one."""
        known = self._replay.derived.get(sort)
        if known is None or known[0] != generation:
            known = self._replay.derived[sort] = generation, sort()
        shared: T = known[1]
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

    def flush(self) -> None:
        """To the journal, which leaves LMDB's commit nothing to write, or else to LMDB."""
        overlay, pending = self._overlay, self.pending
        if not (pending or self.must_fold):
            return
        is_small = not self.must_fold and len(pending) <= _MAX_KEYS_PER_ENTRY
        if is_small and overlay.entries < _MAX_ENTRIES:
            entry = pack((_checksum(pending), pending))
            if self._place.offset + len(entry) <= _MAX_BYTES:
                self._replay.append(overlay, self._place, pending, entry)
                return
        self._fold()

    def _fold(self) -> None:
        changes = {key: version[1] for key, version in self._overlay.versions.items()}
        for key, value in sorted((changes | self.pending).items()):
            if value is None:
                self._txn.delete(key, db=self._base)
            else:
                self._txn.put(key, value, db=self._base)
        set_round(self._txn, next_round(self._overlay.name))
