"""A store's LMDB files: making them, and opening them only if they are whole."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import lmdb

from hropedb.errors import CorruptionError, InvalidInputError
from hropedb.storage.folder.journal import (
    JOURNAL_FILE,
    Journal,
    empty_journal,
    first_round,
    has_entries,
)
from hropedb.storage.folder.overlay import Replay, set_round
from hropedb.storage.paths import or_make, share_owner
from hropedb.storage.records import FORMAT_VERSION, with_checksum

DATA_FILE = "data.mdb"
NEW_DATA_FILE = "data.mdb.new"
LOCK_FILE = "lock.mdb"
MIN_MAP_BYTES = 256 << 20

_FORMAT_KEY = b"hropedb"
_MAX_READERS = 2046
_LOCK_FILE_BYTES = 64 * (_MAX_READERS + 2)


class Databases(NamedTuple):
    table: Any
    packs: Any
    node_index: Any


class Files(NamedTuple):
    """One open environment."""

    env: lmdb.Environment
    dbs: Databases
    replay: Replay


@contextmanager
def _descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_path(path: Path) -> None:
    with _descriptor(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def used_bytes(env: lmdb.Environment) -> int:
    return (env.info()["last_pgno"] + 1) * env.stat()["psize"]


def _open_lmdb(path: Path, size: int, is_shared: bool) -> lmdb.Environment:
    return lmdb.open(
        str(path),
        map_size=max(MIN_MAP_BYTES, size),
        subdir=is_shared,
        sync=is_shared,
        lock=is_shared,
        mode=0o777,
        readahead=False,
        max_readers=_MAX_READERS,
        max_spare_txns=0,  # or a child of fork() would free its parent's reader slot
        max_dbs=len(Databases._fields),
        lib_version=0,
    )


def _open_databases(env: lmdb.Environment, create: bool) -> Databases:
    # Given no transaction, py-lmdb would wait for the write lock without letting go of the GIL.
    with env.begin(write=True) as txn:
        return Databases(
            env.open_db(b"table", txn, create=create),
            env.open_db(b"packs", txn, create=create),
            env.open_db(b"index", txn, create=create, dupsort=True, dupfixed=True),
        )


@contextmanager
def new_data_file(path: Path, size: int) -> Iterator[tuple[lmdb.Environment, Databases]]:
    """An empty store in a file that nobody else has open. It is on disk when the block ends."""
    with _open_lmdb(path, size, is_shared=False) as env:
        dbs = _open_databases(env, create=True)
        with env.begin(write=True) as txn:
            txn.put(_FORMAT_KEY, b"%d" % FORMAT_VERSION)
            set_round(txn, first_round())
        yield env, dbs
    sync_path(path)


def share_rights(path: Path, model: os.stat_result) -> None:
    with suppress(PermissionError):
        path.chmod(model.st_mode)
    share_owner(path, model)


def publish(folder: Path) -> None:
    """Makes a store of a folder's new data file."""
    data, journal = folder / NEW_DATA_FILE, folder / JOURNAL_FILE
    journal.write_bytes(empty_journal())
    share_rights(journal, data.stat())
    for path in (journal, folder, folder.parent):
        sync_path(path)
    data.replace(folder / DATA_FILE)
    sync_path(folder)


def _create(folder: Path) -> None:
    """The data file appears whole or not at all, so an empty one is damage, and never new."""
    with _descriptor(path := folder / NEW_DATA_FILE, os.O_RDWR | os.O_CREAT) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not (folder / DATA_FILE).exists():
            if has_entries(folder / JOURNAL_FILE):
                raise CorruptionError(f"{folder / DATA_FILE} is missing")
            os.ftruncate(descriptor, 0)
            with new_data_file(path, 0) as (env, dbs), env.begin(dbs.table, write=True) as txn:
                txn.put(b"v\0identity", with_checksum(os.urandom(16)))
            publish(folder)


def _reserve_lock_file(descriptor: int) -> None:
    """LMDB would leave it sparse and map it, which on a full disk ends in SIGBUS."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, _LOCK_FILE_BYTES)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise


def _show_presence(lock_file: int) -> None:
    """Doubles LMDB's lock on the first byte with one that lasts until this descriptor is closed.

    LMDB's own is lost if any code in the process so much as copies the file. The next process to
    come would then take the store for idle, and reset the write lock under its holder.
    """
    if hasattr(fcntl, "F_OFD_SETLK"):
        first_byte = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
        fcntl.fcntl(lock_file, fcntl.F_OFD_SETLK, first_byte)


def _check_length(env: lmdb.Environment, data: Path) -> None:
    """Reading past the end of a mapped file is SIGBUS too.

    A sound file can lack free pages at its end, and gets them here as zeros. So does one that lost
    only the end of a value, which then fails its own check.
    """
    if used_bytes(env) <= data.stat().st_size:
        return
    from lmdb.verify import VerifyError, verify

    with env.begin(write=True):  # holds the file still
        try:
            if verify(str(data)):  # type: ignore[no-untyped-call]
                raise VerifyError
        except VerifyError:
            raise CorruptionError(f"{data} is cut short") from None
        os.truncate(data, max(used_bytes(env), data.stat().st_size))


def _check_format(env: lmdb.Environment, folder: Path) -> None:
    with env.begin() as txn:
        version = txn.get(_FORMAT_KEY)
    if version is None:
        raise InvalidInputError(f"{folder} holds an LMDB database that is not a hropedb store")
    if version != b"%d" % FORMAT_VERSION:
        raise InvalidInputError(
            f"{folder} is a store of format {version.decode(errors='replace')}, and this "
            f"hropedb reads format {FORMAT_VERSION}: upgrade hropedb"
        )


def open_files(folder: Path, opened: list[Any]) -> Files:
    """Makes the store if there is none.

    The caller holds the folder's lock. It closes all in `opened`, last first, even after an error.
    """
    data = folder / DATA_FILE
    if not data.exists():
        _create(folder)
    if not (status := data.stat()).st_size:
        raise CorruptionError(f"{data} is cut short")
    opened.append(lock_file := FileIO(folder / LOCK_FILE, "r+", opener=or_make))
    if os.fstat(lock_file.fileno()).st_size < _LOCK_FILE_BYTES:
        share_rights(folder / LOCK_FILE, status)
        _reserve_lock_file(lock_file.fileno())
    opened.append(_open_lmdb(folder, 2 * status.st_size, is_shared=True))
    env: lmdb.Environment = opened[-1]
    _show_presence(lock_file.fileno())
    _check_length(env, data)
    _check_format(env, folder)
    (folder / NEW_DATA_FILE).unlink(missing_ok=True)  # left by a compact that was killed
    env.reader_check()
    dbs = _open_databases(env, create=False)
    opened.append(journal := Journal(folder / JOURNAL_FILE))
    return Files(env, dbs, Replay(journal))
