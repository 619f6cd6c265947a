"""A store's LMDB files: making them, and opening them only if they are whole."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import lmdb

from hropedb.errors import CorruptionError, InvalidInputError, UnavailableError
from hropedb.storage.folder.journal import (
    JOURNAL_FILE,
    Journal,
    empty_journal,
    first_round,
    has_entries,
)
from hropedb.storage.folder.overlay import Replay, set_round
from hropedb.storage.folder.system import share_first_byte, sync_path
from hropedb.storage.paths import copy_owner, is_writable, open_or_create
from hropedb.storage.records import FORMAT_VERSION, with_checksum

DATA_FILE = "data.mdb"
NEW_DATA_FILE = "data.mdb.new"
LOCK_FILE = "lock.mdb"
MIN_MAP_BYTES = 256 << 20

FORMAT_KEY = b"hropedb"
_MAX_READERS = 2046
_LOCK_FILE_BYTES = 64 * (_MAX_READERS + 2)


class Databases(NamedTuple):
    table: Any
    packs: Any
    node_index: Any


class Files(NamedTuple):
    """The handles of an open store."""

    env: lmdb.Environment
    dbs: Databases
    replay: Replay
    is_read_only: bool


def used_bytes(env: lmdb.Environment) -> int:
    return (env.info()["last_pgno"] + 1) * env.stat()["psize"]


def format_of(txn: "lmdb.Transaction[bytes]") -> int:
    return int(txn.get(FORMAT_KEY, b""))


def set_format(txn: "lmdb.Transaction[bytes]", version: int) -> None:
    txn.put(FORMAT_KEY, b"%d" % version)


def _open_lmdb(
    path: Path, size: int, is_shared: bool, is_read_only: bool = False
) -> lmdb.Environment:
    return lmdb.open(
        str(path),
        map_size=max(MIN_MAP_BYTES, size),
        subdir=is_shared,
        sync=is_shared,
        lock=is_shared and not is_read_only,
        readonly=is_read_only,
        create=not is_read_only,
        mode=0o777,
        readahead=False,
        max_readers=_MAX_READERS,
        max_spare_txns=0,  # or a child of fork() would free its parent's reader slot
        max_dbs=len(Databases._fields),
        lib_version=0,
    )


def _open_databases(env: lmdb.Environment, create: bool) -> Databases:
    # Given no transaction, py-lmdb would wait for the write lock without letting go of the GIL.
    with nullcontext() if env.flags()["readonly"] else env.begin(write=True) as txn:
        return Databases(
            env.open_db(b"table", txn, create=create),
            env.open_db(b"packs", txn, create=create),
            env.open_db(b"index", txn, create=create, dupsort=True, dupfixed=True),
        )


@contextmanager
def new_data_file(
    path: Path, size: int, version: int = 1
) -> Iterator[tuple[lmdb.Environment, Databases]]:
    """An empty store in a file that nobody else has open. It is on disk when the block ends."""
    with _open_lmdb(path, size, is_shared=False) as env:
        dbs = _open_databases(env, create=True)
        with env.begin(write=True) as txn:
            set_format(txn, version)
            set_round(txn, first_round())
        yield env, dbs
    sync_path(path)


def copy_permissions(path: Path, model: os.stat_result) -> None:
    with suppress(PermissionError):
        path.chmod(model.st_mode)
    copy_owner(path, model)


def publish(folder: Path) -> None:
    """Adds an empty journal, and renames the folder's new data file into place."""
    data, journal = folder / NEW_DATA_FILE, folder / JOURNAL_FILE
    journal.write_bytes(empty_journal())
    copy_permissions(journal, data.stat())
    for path in (journal, folder, folder.parent):
        sync_path(path)
    data.replace(folder / DATA_FILE)
    sync_path(folder)


def _create(folder: Path) -> None:
    """Makes a store. Its data file appears atomically, so an empty one always means damage."""
    with FileIO(path := folder / NEW_DATA_FILE, "r+", opener=open_or_create) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (folder / DATA_FILE).exists():
            if has_entries(folder / JOURNAL_FILE):
                raise CorruptionError(f"{folder / DATA_FILE} is missing")
            file.truncate(0)
            with new_data_file(path, 0) as (env, dbs), env.begin(dbs.table, write=True) as txn:
                txn.put(b"v\0identity", with_checksum(os.urandom(16)))
            publish(folder)


def _open_lock_file(folder: Path, data_status: os.stat_result, opened: list[Any]) -> FileIO:
    """Fills a new one with zeros. LMDB would map it sparse, which is SIGBUS on a full disk."""
    opened.append(file := FileIO(folder / LOCK_FILE, "a+"))
    while (missing_bytes := _LOCK_FILE_BYTES - os.fstat(file.fileno()).st_size) > 0:
        copy_permissions(folder / LOCK_FILE, data_status)
        file.write(bytes(missing_bytes))
    return file


def _check_length(env: lmdb.Environment, data: Path) -> None:
    """Refuses a truncated data file, since reading past the end of a mapping is SIGBUS.

    A sound file can lack free pages at its end, and gets them here as zeros. So does one that lost
    only the end of a value, which then fails its own check.
    """
    if used_bytes(env) <= data.stat().st_size:
        return
    from lmdb.verify import VerifyError, verify

    may_write = not env.flags()["readonly"]
    with env.begin(write=may_write), FileIO(data) as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # one lock or the other holds the file still
        try:
            if verify(str(data)):  # type: ignore[no-untyped-call]
                raise VerifyError
        except VerifyError:
            raise CorruptionError(f"{data} is cut short") from None
        if may_write:
            os.truncate(data, max(used_bytes(env), data.stat().st_size))


def _check_format(env: lmdb.Environment, folder: Path) -> None:
    with env.begin() as txn:
        version = txn.get(FORMAT_KEY)
    if version is None:
        raise InvalidInputError(f"{folder} holds an LMDB database that is not a hropedb store")
    if version not in [b"%d" % known for known in range(1, FORMAT_VERSION + 1)]:
        raise InvalidInputError(
            f"{folder} is a store of format {version.decode(errors='replace')}, and this "
            f"hropedb reads formats up to {FORMAT_VERSION}: upgrade hropedb"
        )


def _open_store_lmdb(folder: Path, size: int, is_read_only: bool) -> lmdb.Environment:
    """LMDB locks a byte for each process id, which fails if another process has the same one."""
    try:
        return _open_lmdb(folder, size, True, is_read_only)
    except lmdb.Error as error:
        if str(error) != f"mdb_txn_begin: {os.strerror(errno.EAGAIN)}":
            raise
        raise UnavailableError(
            f"{folder} is open in another container, by a process with the same process id "
            f"({os.getpid()}), and LMDB's locks can't tell the two apart. Give the containers one "
            "PID namespace, mount the folder read-only in all but one, or run hropedb serve"
        ) from None


def _can_write(folder: Path) -> bool:
    lock_file = folder / LOCK_FILE
    paths = [folder / DATA_FILE, folder / JOURNAL_FILE, lock_file if lock_file.exists() else folder]
    return all(is_writable(path) or not path.exists() for path in paths)


def open_files(folder: Path, opened: list[Any]) -> Files:
    """Makes the store if there is none. Opens it read-only if its files can't be written.

    The caller holds the folder's lock. It closes all in `opened`, last first, even after an error.
    """
    data = folder / DATA_FILE
    if not data.exists():
        _create(folder)
    if not (status := data.stat()).st_size:
        raise CorruptionError(f"{data} is cut short")
    is_read_only = not _can_write(folder)
    lock_file = None if is_read_only else _open_lock_file(folder, status, opened)
    opened.append(_open_store_lmdb(folder, 2 * status.st_size, is_read_only))
    env: lmdb.Environment = opened[-1]
    if lock_file:
        # LMDB's own lock on that byte is lost if any code in this process so much as copies the
        # file. The next process would then take the store for idle, and reset the write lock.
        share_first_byte(lock_file.fileno())
        env.reader_check()
    _check_length(env, data)
    _check_format(env, folder)
    if lock_file and is_writable(folder):
        (folder / NEW_DATA_FILE).unlink(missing_ok=True)  # left by a compact that was killed
    dbs = _open_databases(env, create=False)
    opened.append(journal := Journal(folder / JOURNAL_FILE, is_read_only))
    return Files(env, dbs, Replay(journal), is_read_only)
