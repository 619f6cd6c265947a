"""Opening and writing files under a folder without ever following a link out of it."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from hropedb.errors import InvalidInputError
from hropedb.rope.content import Kind
from hropedb.sync.unstored import hash_content
from hropedb.versioning.commit import read_pieces

_STORE_FILES = ("data.mdb", "lock.mdb")
_DESCRIPTORS = Path("/proc/self/fd")
_TEMPORARY = re.compile(r"\.hropedb-[0-9a-f]{16}")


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


@contextmanager
def opened_below(root: int, path: str, make: bool = False) -> Iterator[int]:
    """A folder under `root`, reached through no link. `make` makes it, but not in a store."""
    with ExitStack() as stack:
        folder = root
        for name in filter(None, path.split("/")):
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            if (found := status(name, folder)) and not stat.S_ISDIR(found.st_mode):
                sort = "a symbolic link" if stat.S_ISLNK(found.st_mode) else "not a folder"
                raise InvalidInputError(f"{name!r} is {sort}")
            folder = stack.enter_context(opened_folder(name, folder))
            if make and is_store(folder):
                raise InvalidInputError(f"{name!r} is a store")
        yield folder


def temporary_name() -> str:
    return f".hropedb-{os.urandom(8).hex()}"


def is_temporary(name: str) -> bool:
    """Whether it is the name of a file that a killed `appearing` left behind."""
    return _TEMPORARY.fullmatch(name) is not None


@contextmanager
def appearing(name: str, folder: int) -> Iterator[IO[bytes]]:
    """A file that takes `name` only once it is whole. On Linux it has no name until then."""
    temporary, nameless = temporary_name(), None
    if _DESCRIPTORS.is_dir():
        with suppress(AttributeError, OSError):
            nameless = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY
    descriptor = os.open(temporary, flags, 0o666, dir_fd=folder) if nameless is None else nameless
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if nameless is not None:
                os.link(_DESCRIPTORS / str(nameless), temporary, dst_dir_fd=folder)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=folder)
        raise
