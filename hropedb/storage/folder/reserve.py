"""Keeps enough room on a nearly full disk for a purge and gc to run.

Deleting needs space too, since LMDB copies each page that it changes. So a write that adds content
is refused if less than a reserve would be left, counting the data file's free pages. Other programs
could still take the space, so a file of zeros holds it. A write that runs out of space deletes that
file, tries again, and then takes back what is left.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path

import lmdb

from hropedb.storage.folder.files import DATA_FILE
from hropedb.storage.folder.tables import Tables
from hropedb.storage.paths import copy_owner

RESERVE_FILE = "reserve"

_LOW_BYTES = 256 << 20
_MAX_RESERVE_BYTES = 32 << 20
_FULL_BYTES = 64 << 10
_WRITES_PER_CHECK = 64


def is_disk_full(error: lmdb.Error | OSError, folder: Path) -> bool:
    """LMDB reports a write that the disk cut short as an I/O error."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    with suppress(OSError):
        if type(error) is lmdb.Error and _disk_bytes(folder)[0] < _FULL_BYTES:
            return True
    return isinstance(error, lmdb.DiskError) or os.strerror(errno.EDQUOT) in str(error)


def _disk_bytes(folder: Path) -> tuple[int, int]:
    """Those that are free, and all. Some file systems say 0 for both, and count as endless."""
    disk = os.statvfs(folder)
    if not disk.f_blocks:
        return 2 * _LOW_BYTES, 0
    blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
    return blocks * disk.f_frsize, disk.f_blocks * disk.f_frsize


def _reserve_bytes(total_bytes: int) -> int:
    return min(_MAX_RESERVE_BYTES, total_bytes // 6)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _needed_bytes(tables: Tables) -> int:
    """Of the data file, once this transaction and the journal have been folded into it."""
    stats = [tables.txn.stat(db) for db in tables.dbs]
    pages = sum(s["branch_pages"] + s["leaf_pages"] + s["overflow_pages"] for s in stats)
    unfolded = tables.table.position.offset + sum(
        map(len, filter(None, tables.table.pending.values()))
    )
    return pages * stats[0]["psize"] + 3 * unfolded // 2


class NoRoomError(OSError):
    """A write would leave less than the reserve."""


class Reserve:
    """While the disk has plenty of room, it looks only once in many writes."""

    def __init__(
        self,
    ) -> None:
        self._writes_to_skip = 0

    def admit(self, folder: Path, tables: Tables, may_refill: bool) -> None:
        """Call it before a commit. Raises `NoRoomError` if that adds content and must not."""
        self._writes_to_skip -= 1
        if (self._writes_to_skip >= 0 and not tables.table.must_fold) or not tables.only_grows():
            return
        free_bytes, total_bytes = _disk_bytes(folder)
        if free_bytes > _LOW_BYTES:
            self.release(folder)
            self._writes_to_skip = _WRITES_PER_CHECK
            return
        self._writes_to_skip = 0
        room_bytes = _size(folder / DATA_FILE) + _size(folder / RESERVE_FILE) + free_bytes
        if room_bytes - _needed_bytes(tables) < _reserve_bytes(total_bytes):
            raise NoRoomError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if may_refill:
            self.refill(folder)

    def refill(self, folder: Path) -> None:
        """Grows the file as far as the disk allows."""
        with suppress(OSError):
            path = folder / RESERVE_FILE
            if (missing_bytes := _reserve_bytes(_disk_bytes(folder)[1]) - _size(path)) > 0:
                with path.open("ab") as file:
                    copy_owner(path, (folder / DATA_FILE).stat())
                    file.write(bytes(missing_bytes))

    def release(self, folder: Path) -> None:
        """Gives the file's space back."""
        self._writes_to_skip = 0
        with suppress(OSError):
            (folder / RESERVE_FILE).unlink()
