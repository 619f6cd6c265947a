"""What the last save or restore saw of a folder. It is kept in the user's cache folder.

Losing it is safe: the next save reads every file, and the next restore takes every difference for
an unsaved change.
"""

import os
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import msgpack
from platformdirs import user_cache_path

from hropedb.errors import CorruptionError
from hropedb.protocol.trees import MODES, FileInfo
from hropedb.storage.records import checked, with_checksum

STAT = struct.Struct("<QqQQB")
"""A file's mtime, ctime and inode, and then its size and mode.

A *stamp* is that, followed by the content's SHA-256 once that is known. If the first three are as
they were, so is the content. The rest is the file's *version*, which a tree has too.
"""
TIMES = struct.Struct(STAT.format[:-1])
"""The same without the mode, which can't change unless the ctime does."""
VERSION = slice(24, None)
MODE_AT = STAT.size - 1
NO_TIMES = bytes(VERSION.start)

_TICK_NS = 11_000_000  # a file system's clock stands still for up to 10 ms
_SECOND_NS = 1_000_000_000


def stamp_of(file: FileInfo) -> bytes:
    """A stamp that no file on disk has."""
    mode = MODES.index(file.mode)
    return STAT.pack(0, 0, 0, file.size_bytes, mode) + bytes.fromhex(file.sha256)


def settle(stamps: dict[str, bytes], paths: Iterable[str]) -> None:
    """Makes sure that any later write to these files changes their times.

    It waits out the clock's tick. Where that would take long, it forgets the times instead.
    """
    now_ns, newest_ns = time.time_ns(), 0
    for path in paths:
        ctime_ns = STAT.unpack_from(stamps[path])[1]
        is_coarse = ctime_ns % _SECOND_NS == 0
        if ctime_ns > now_ns - 2 * _SECOND_NS * is_coarse:
            stamps[path] = NO_TIMES + stamps[path][VERSION]
        else:
            newest_ns = max(newest_ns, ctime_ns)
    time.sleep(max(newest_ns + _TICK_NS - time.time_ns(), 0) / _SECOND_NS)


def cache_folder() -> Path:
    return user_cache_path("hropedb", appauthor=False) / "folders"


@dataclass
class FolderState:
    fingerprint: str = ""
    """That of the tree which has exactly these `files`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Stamps, by path."""
    exclude: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """The files and folders that were left alone. A restore may take away their `.gitignore`."""
    restoring: dict[str, list[bytes]] = field(default_factory=dict)
    """By path, the versions that a restore was about to write, if it never finished."""

    @staticmethod
    def load(folder: Path) -> "FolderState":
        with suppress(OSError, CorruptionError, ValueError, TypeError):
            data = _file_of(folder).read_bytes()
            body = checked(data[data.index(b"\0") + 1 :], "the cache")
            return FolderState(*msgpack.unpackb(body, unicode_errors="surrogateescape"))
        return FolderState()

    def store(self, folder: Path) -> None:
        """Whole or not at all. A cache folder that can't be written is no error."""
        file = _file_of(folder)
        temporary = file.with_suffix(f".{os.urandom(8).hex()}")
        body = msgpack.packb(list(vars(self).values()), unicode_errors="surrogateescape")
        with suppress(OSError):
            if not file.exists():
                cache_folder().mkdir(0o700, parents=True, exist_ok=True)
                file.parent.mkdir(exist_ok=True)
                _forget_vanished(file.parent)
            try:
                temporary.write_bytes(os.fsencode(folder) + b"\0" + with_checksum(body))
                temporary.replace(file)
            finally:
                temporary.unlink(missing_ok=True)


def _file_of(folder: Path) -> Path:
    """It begins with the folder's path and a NUL."""
    name = sha256(b"1" + os.fsencode(folder)).hexdigest()
    return cache_folder() / name[:2] / name[2:32]


def _forget_vanished(files: Path) -> None:
    for file in files.iterdir():
        with suppress(OSError), file.open("rb") as opened:
            folder, is_named, _ = opened.read(4097).partition(b"\0")
            if is_named and not Path(os.fsdecode(folder)).exists():
                file.unlink()
