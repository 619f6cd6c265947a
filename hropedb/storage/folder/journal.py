"""The write-ahead journal, which makes a small commit durable with one write and one sync.

An LMDB commit copies a path of pages for each key and syncs twice. So small commits are appended
here, under LMDB's write lock. Now and then one LMDB commit *folds* (checkpoints) them all into the
data file and starts the next *round*, which overwrites this one. docs/format.md has the layout.

Each entry has a *mark* before it, and the next mark is written only once the entry is on disk. So
readers need no lock, see nothing that a power cut could undo, and can tell a torn last entry from
damage.
"""

import os
import zlib
from contextlib import suppress
from io import FileIO
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from hropedb.errors import CorruptionError, UnavailableError
from hropedb.storage.folder import system
from hropedb.storage.records import checked, with_checksum

JOURNAL_FILE = "data.journal"

_HEADER_SIZE = 28  # the round, the salt, and their checksum
_MARK = Struct(">8sIII")  # the salt, its own offset, and the next entry's size and checksum
_NO_ENTRY = 0xFFFFFFFF  # for the checksum, so that a run of zeros is never taken for the end
_ALIGNMENT = 32  # so that no mark lies across two sectors
_GROWTH_BYTES = 64 << 10


class RetryReadError(Exception):
    """A read must restart: its round has ended, or the journal's tail needs recovery."""


class JournalPosition(NamedTuple):
    """How far a round has been read. Until it has begun, `salt` is empty and `offset` is 0."""

    salt: bytes
    offset: int
    found: bytes
    """The bytes at `offset` if they say that the journal ends there, or else empty."""


START = JournalPosition(b"", 0, b"")


def may_have_landed(path: Path, cause: object) -> UnavailableError:
    return UnavailableError(f"{path}: {cause}: the write may have landed")


def first_round() -> bytes:
    """The name of a new data file's round. It is random, so no existing journal matches it."""
    return os.urandom(8) + bytes(8)


def next_round(name: bytes) -> bytes:
    return name[:8] + (int.from_bytes(name[8:]) + 1).to_bytes(8)


def empty_journal() -> bytes:
    return with_checksum(bytes(_HEADER_SIZE - 4))


def has_entries(path: Path) -> bool:
    return path.exists() and path.stat().st_size > _HEADER_SIZE


def _end(salt: bytes, offset: int) -> JournalPosition:
    return JournalPosition(salt, offset, _MARK.pack(salt, offset, 0, _NO_ENTRY))


def _after(offset: int, entry_size: int) -> int:
    return (offset + _MARK.size + entry_size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


def _entry_size(mark: bytes, salt: bytes, offset: int) -> int | None:
    """The size that a mark gives, or None if it is no valid mark for that round and offset."""
    fields = _MARK.unpack(mark.ljust(_MARK.size))
    return fields[2] if fields[:2] == (salt, offset) and len(mark) == _MARK.size else None


class Journal:
    """Any thread may read. `append` and `recover` need LMDB's write lock."""

    def __init__(self, path: Path, is_read_only: bool) -> None:
        self.is_read_only = is_read_only
        try:
            self._file = FileIO(path, "r" if is_read_only else "r+")
        except FileNotFoundError:
            raise CorruptionError(f"{path} is missing") from None
        self._path, self._descriptor = path, self._file.fileno()
        self._room_bytes = 0
        self._is_appending = False

    def close(self) -> None:
        self._file.close()

    def ends_at(self, position: JournalPosition) -> bool:
        _, offset, found = position
        return bool(found) and os.pread(self._descriptor, len(found), offset) == found

    def is_being_written(self) -> bool:
        """Whether some live process is in the middle of `append`."""
        try:
            os.lockf(self._descriptor, os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
        return self._is_appending  # a process does not see its own lock

    def read(self, name: bytes, position: JournalPosition) -> tuple[list[bytes], JournalPosition]:
        """The entries of that round from `position` on that are known to be on disk."""
        header, salt = self._header(name)
        if not salt:
            return [], JournalPosition(b"", 0, header)
        offset, entries = position.offset or _ALIGNMENT, []
        mark = os.pread(self._descriptor, _MARK.size, offset)
        while size := _entry_size(mark, salt, offset):
            mark = os.pread(self._descriptor, _MARK.size, following := _after(offset, size))
            if _entry_size(mark, salt, following) is None:
                break
            entries.append(os.pread(self._descriptor, size, offset + _MARK.size))
            offset = following
        if self._header(name)[0] != header:
            raise RetryReadError
        end = _end(salt, offset)
        return entries, end if mark == end.found else JournalPosition(salt, offset, b"")

    def _header(self, name: bytes) -> tuple[bytes, bytes]:
        """The header, and its salt if it is of round `name`. Raises if it is of a later round."""
        header = os.pread(self._descriptor, _HEADER_SIZE, 0)
        try:
            written = checked(header.ljust(_HEADER_SIZE), "the journal")
        except CorruptionError:
            raise RetryReadError from None
        if written[:8] == name[:8] and written[:16] > name:
            raise RetryReadError
        return header, written[16:] if written[:16] == name else b""

    def recover(self, position: JournalPosition) -> None:
        """Keeps or drops the entry at `position`, whose writer stopped before the next mark."""
        salt, offset, _ = position
        entries, _ = self.read_tail(position)
        if entries:
            self._add(salt, offset, entries[0])  # again, since a sync that failed forgets its pages
        else:
            self._write(_end(salt, offset).found, offset)

    def read_tail(self, position: JournalPosition) -> tuple[list[bytes], JournalPosition]:
        """What `recover` would keep, which is that entry if it is whole, and where that ends."""
        salt, offset, _ = position
        rest = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, offset)
        size = _entry_size(rest[: _MARK.size], salt, offset) or 0
        if len(rest) < (_after(0, size) if size else 0) + _MARK.size:
            raise CorruptionError(f"{self._path} is cut short")
        at = 0
        while (at := rest.find(salt, at + 1)) > 0:
            if _entry_size(rest[at : at + _MARK.size], salt, offset + at) is not None:
                raise self.damage()
        entry = rest[_MARK.size : _MARK.size + size]
        is_whole = size > 0 and zlib.crc32(entry) == _MARK.unpack_from(rest)[3]
        end = _after(0, size) if is_whole else 0
        return [entry] * is_whole, JournalPosition(salt, offset + end, rest[end : end + _MARK.size])

    def damage(self) -> CorruptionError:
        return CorruptionError(f"{self._path} is damaged, or is newer than the data file")

    def append(self, name: bytes, position: JournalPosition, entry: bytes) -> JournalPosition:
        """The entry is on disk when this returns."""
        salt, offset, _ = position
        self._reserve(_after(offset or _ALIGNMENT, len(entry)) + _MARK.size)
        if not salt:
            salt, offset, end = _end(os.urandom(8), _ALIGNMENT)
            self._write(with_checksum(name + salt).ljust(offset, b"\0") + end, 0)
        try:
            self._is_appending = True
            os.lockf(self._descriptor, os.F_LOCK, 0)
            return self._add(salt, offset, entry)
        except OSError as error:
            if self._withdraw(salt, offset, len(entry)):
                raise
            raise may_have_landed(self._path, error.strerror) from None
        finally:
            self._is_appending = False
            os.lockf(self._descriptor, os.F_ULOCK, 0)

    def _add(self, salt: bytes, offset: int, entry: bytes) -> JournalPosition:
        self._write(_MARK.pack(salt, offset, len(entry), zlib.crc32(entry)) + entry, offset)
        system.sync(self._descriptor)
        end = _end(salt, _after(offset, len(entry)))
        self._write(end.found, end.offset)
        return end

    def _withdraw(self, salt: bytes, offset: int, size: int) -> bool:
        """Undoes a failed append. False if that fails too, or a reader may have seen the entry."""
        with suppress(OSError):
            if not self.ends_at(_end(salt, _after(offset, size))):
                self._write(_end(salt, offset).found, offset)
                system.sync(self._descriptor)
                return True
        return False

    def _reserve(self, size_bytes: int) -> None:
        """Grows the file with zeros. Overwriting them syncs faster, and reveals truncation."""
        if size_bytes > self._room_bytes:
            room = os.fstat(self._descriptor).st_size
            if size_bytes > room:
                wanted = -(-size_bytes // _GROWTH_BYTES) * _GROWTH_BYTES
                self._write(bytes(wanted - room), room)
                room = wanted
            system.sync(self._descriptor)
            self._room_bytes = room

    def _write(self, data: bytes, offset: int) -> None:
        while (written := os.pwrite(self._descriptor, data, offset)) < len(data):
            data, offset = data[written:], offset + written


def erase(path: Path) -> None:
    """Drops the entries of a journal whose data file has been replaced."""
    with FileIO(path, "r+") as file:
        file.truncate(_HEADER_SIZE)
        system.sync(file.fileno(), with_metadata=True)
