"""Opening files under a folder without ever following a link out of it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from hropedb.errors import InvalidInputError
from hropedb.rope.content import Kind
from hropedb.sync.unstored import hash_content
from hropedb.versioning.commit import read_pieces

_STORE_FILES = ("data.mdb", "lock.mdb")


@contextmanager
def opened_folder(name: str | os.PathLike[str], parent: int | None = None) -> Iterator[int]:
    """A descriptor. Only a folder that the user named, and so has no `parent`, may be a link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(name: str, folder: int) -> IO[bytes]:
    """Neither follows a link nor waits on a pipe, even if one has just taken the file's place."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InvalidInputError("it is not a regular file")
    return os.fdopen(descriptor, "rb")


def status(name: str, folder: int) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    return None


def is_store(folder: int) -> bool:
    """Opening a live store's files would drop this process's locks, and writing would ruin it."""
    return all(status(name, folder) for name in _STORE_FILES)


def has_content(file: IO[bytes], kind: Kind, fingerprint: bytes, size_bytes: int) -> bool:
    """Leaves the file at its start."""
    try:
        is_same_size = os.fstat(file.fileno()).st_size == size_bytes
        return is_same_size and hash_content(read_pieces(file), kind).fingerprint == fingerprint
    except InvalidInputError:  # it is not of that kind
        return False
    finally:
        file.seek(0)


def cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
