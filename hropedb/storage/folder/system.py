"""The system calls that differ between Linux and macOS."""

import errno
import fcntl
import os
import struct
import sys
from pathlib import Path

IS_MACOS = sys.platform == "darwin"


def sync(descriptor: int, with_metadata: bool = False) -> None:
    """Returns once the file would survive a power cut.

    On macOS, fsync leaves the data in the drive's cache, and only F_FULLFSYNC flushes that. Some of
    its file systems lack F_FULLFSYNC, and there fsync is the best on offer.
    """
    if IS_MACOS:
        try:
            fcntl.fcntl(descriptor, vars(fcntl)["F_FULLFSYNC"])
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    (os.fsync if with_metadata or IS_MACOS else vars(os)["fdatasync"])(descriptor)


def sync_path(path: Path) -> None:
    """Syncs a file or a folder, with its metadata."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor, with_metadata=True)
    finally:
        os.close(descriptor)


def share_first_byte(descriptor: int) -> None:
    """Read-locks byte 0 until this very descriptor closes, where the system has such locks."""
    if not hasattr(fcntl, "F_OFD_SETLK"):
        return
    if IS_MACOS:  # struct flock is start, length, pid, type, whence
        flock = struct.pack("qqihh", 0, 1, 0, fcntl.F_RDLCK, os.SEEK_SET)
    else:  # type, whence, start, length, pid
        flock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, flock)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Python was built for a newer system than this one
            raise
