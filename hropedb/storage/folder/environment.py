"""A folder's LMDB environment: one in each process, however many connections share it."""

import atexit
import errno
import fcntl
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import lmdb

from hropedb.errors import CorruptionError, HropeError, UnavailableError
from hropedb.storage.folder import read_only
from hropedb.storage.folder.files import (
    DATA_FILE,
    FORMAT_KEY,
    LOCK_FILE,
    Files,
    open_files,
    used_bytes,
)
from hropedb.storage.folder.journal import JOURNAL_FILE, RetryReadError, erase, may_have_landed
from hropedb.storage.folder.reserve import NoRoomError, Reserve, is_disk_full
from hropedb.storage.folder.shared_lock import SharedLock
from hropedb.storage.folder.system import IS_MACOS, sync_path
from hropedb.storage.folder.tables import Tables
from hropedb.storage.paths import is_writable, open_or_create

T = TypeVar("T")

COLLECTOR_LOCK_FILE = "collector.lock"

_WRITES_PER_READER_CHECK = 64
_DAMAGE = (lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError, lmdb.IncompatibleError)


def translate(error: lmdb.Error | OSError, folder: Path) -> HropeError:
    if is_disk_full(error, folder):
        cause = os.strerror(getattr(error, "errno", None) or errno.ENOSPC)
        return UnavailableError(
            f"the disk that holds {folder} is full ({cause}). Free some space, or purge documents "
            "and run gc"
        )
    kind = CorruptionError if isinstance(error, _DAMAGE) else UnavailableError
    return kind(f"the store at {folder}: {getattr(error, 'strerror', None) or error}")


class Environment:
    """Opens on first use, and again after `fork()`. While open it shares the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.connections = 0
        self.lock = SharedLock()
        self._lock_files: WeakSet[FileIO] = WeakSet()
        self.files: Files | None = None
        self._opened: list[Any] = []
        self._folder_lock: int | None = None
        self._writes = 0
        self._reserve = Reserve()

    def run(self, work: Callable[[Tables], T], write: bool) -> T:
        failed_checks, is_short_of_space = 0, False
        while True:
            holder = object()
            recover: Callable[[], None] | None = self._open
            try:
                self.lock.acquire_shared(holder)
                if self.files:
                    return self._transact(self.files, work, write, is_short_of_space)
            except RetryReadError:
                recover, failed_checks = None, failed_checks + 1
            except lmdb.MapFullError:
                recover = self._grow
            except lmdb.MapResizedError:
                recover = self._remap
            except lmdb.PanicError:  # a write of the header failed, and LMDB must start afresh
                recover = self._shut_down
            except (lmdb.Error, OSError) as error:
                if write and not is_short_of_space and self._make_room(error):
                    is_short_of_space = True
                elif not (isinstance(error, lmdb.ReadersFullError) and self._free_dead_readers()):
                    raise translate(error, self.folder) from None
            finally:
                self.lock.release_shared(holder)
            if recover:
                self._exclusively(recover)
            elif failed_checks > 1:  # so it was no race with a writer
                self.run(lambda _: None, True)

    def _transact(
        self, files: Files, work: Callable[[Tables], T], write: bool, is_short_of_space: bool
    ) -> T:
        if files.is_read_only:
            if write:
                raise self._read_only_error()
            return read_only.read(self.folder, files, work)
        if not write:
            with files.env.begin() as txn:
                return work(Tables(txn, files, False))
        if not self._writes:
            sync_path(self.folder)  # whoever renamed the data file may have died before this
        self._writes += 1
        if self._writes % _WRITES_PER_READER_CHECK == 0:
            self._free_dead_readers()
        committing_id = 0
        try:
            with files.env.begin(write=True) as txn:
                result = work(tables := Tables(txn, files, True))
                self._reserve.admit(self.folder, tables, may_refill=not is_short_of_space)
                tables.table.must_fold |= is_short_of_space  # the data file may have free pages
                tables.table.flush()
                if tables.table.must_fold:
                    read_only.wait_for_readers(self.folder)
                committing_id = txn.id()
            if IS_MACOS and tables.table.must_fold:
                files.env.sync(True)  # LMDB's O_DSYNC leaves its header in the drive's cache
        except lmdb.Error as error:
            if not committing_id or type(error) is not lmdb.Error:
                raise
            if is_disk_full(error, self.folder) and files.env.info()["last_txnid"] < committing_id:
                raise
            with suppress(lmdb.Error):
                files.env.sync(True)  # LMDB puts its old header back, but does not sync it
            raise may_have_landed(self.folder, error) from None
        finally:
            if is_short_of_space:
                self._reserve.refill(self.folder)
        return result

    def _read_only_error(self) -> UnavailableError:
        return UnavailableError(
            f"the store at {self.folder} is read-only: its mount or its permissions allow no writes"
        )

    def _make_room(self, error: lmdb.Error | OSError) -> bool:
        """Returns whether the write ran out of space, and is worth another try."""
        if not self.files or isinstance(error, NoRoomError) or not is_disk_full(error, self.folder):
            return False
        self._reserve.release(self.folder)
        with suppress(lmdb.Error, OSError):
            for _ in range(2):  # LMDB reuses a freed page only two commits later
                with self.files.env.begin(write=True) as txn:
                    txn.put(FORMAT_KEY, txn.get(FORMAT_KEY, b""))
                    read_only.wait_for_readers(self.folder)
        return True

    def _free_dead_readers(self) -> int:
        """A killed reader's slot would keep every later page from being reused."""
        return self.files.env.reader_check() if self.files else 0

    def _exclusively(self, work: Callable[[], None]) -> None:
        """Runs `work` while no other thread of this process is in a transaction."""

        def attempt() -> None:
            try:
                work()
            except (lmdb.Error, OSError) as error:
                self._shut_down()
                raise translate(error, self.folder) from None

        self.lock.run_exclusive(attempt)

    def _attach(self, mode: int) -> Files:
        if not self.connections:
            raise UnavailableError(f"the connection to {self.folder} is closed")
        self._shut_down()
        try:
            self._folder_lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._folder_lock, mode)
            self.files, self._writes = open_files(self.folder, self._opened), 0
        except BaseException:
            self._shut_down()
            raise
        return self.files

    def _open(self) -> None:
        if not self.files:
            self._attach(fcntl.LOCK_SH)

    def _grow(self) -> None:
        if self.files:
            self.files.env.set_mapsize(2 * self.files.env.info()["map_size"])

    def _remap(self) -> None:
        if self.files:
            self.files.env.set_mapsize(2 * used_bytes(self.files.env))

    def _shut_down(self) -> None:
        folder_lock, self._folder_lock = self._folder_lock, None
        try:
            self._close_files()
        finally:
            if folder_lock is not None:
                os.close(folder_lock)

    def _close_files(self) -> None:
        """If Ctrl-C cuts this short, the next call does the rest."""
        self.files = None
        while self._opened:
            self._opened[-1].close()
            self._opened.pop()

    def close(self) -> None:
        try:
            self.fold_journal()
        finally:
            self._exclusively(self._shut_down)

    def fold_journal(self) -> None:
        """If this process has written, leaves every commit in the data file itself."""
        if self.files and self._writes:
            with suppress(HropeError):  # they are safe in the journal
                self.run(lambda tables: tables.table.request_fold(), True)

    def replace_data(self, make: Callable[[Files], Path]) -> None:
        """Swaps in the data file that `make` writes. No other process may have the store open."""

        def replace() -> None:
            try:
                files = self._attach(fcntl.LOCK_EX | fcntl.LOCK_NB)
                if files.is_read_only:
                    raise self._read_only_error()
                self._reserve.release(self.folder)
                fresh = make(files)
                self._close_files()
                (self.folder / LOCK_FILE).unlink()  # it says which header of the old file is newer
                fresh.replace(self.folder / DATA_FILE)
                sync_path(self.folder)
                erase(self.folder / JOURNAL_FILE)
            except BlockingIOError:
                raise UnavailableError(
                    f"compact needs {self.folder} to itself, and another process has it open"
                ) from None
            finally:
                self._shut_down()

        self._exclusively(replace)

    def collecting(self) -> FileIO:
        """Takes gc's lock. It is a plain file, so that Ctrl-C can't interrupt the unlocking."""
        path = self.folder / COLLECTOR_LOCK_FILE
        try:
            if not (path.exists() or is_writable(self.folder)):
                return FileIO(os.devnull)  # no gc has ever run here, and none can
            with self.lock.mutex:  # no fork() may copy a descriptor that its child would not close
                self._lock_files.add(file := FileIO(path, opener=open_or_create))
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except BaseException:
                file.close()
                raise
        except OSError as error:
            raise translate(error, self.folder) from None
        return file

    def forget_parent(self) -> None:
        self._shut_down()
        for file in self._lock_files:
            file.close()
        self.lock = SharedLock()


class _Registry:
    """The open environments. LMDB forbids opening one twice, or forking inside a transaction."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open: dict[tuple[int, int], Environment] = {}
        self._released: list[Environment] = []
        os.register_at_fork(
            before=self._pause, after_in_parent=self._resume, after_in_child=self._start_again
        )
        atexit.register(self._fold_journals)

    def acquire(self, folder: Path) -> Environment:
        status = folder.stat()
        with self._lock:
            self.close_released()
            environment = self._open.setdefault((status.st_dev, status.st_ino), Environment(folder))
            environment.folder = folder
            environment.connections += 1
            return environment

    def release(self, environment: Environment) -> None:
        """Takes no lock, since a finalizer may call it from inside a transaction."""
        self._released.append(environment)

    def close_released(self) -> None:
        with self._lock:
            while self._released:
                environment = self._released.pop()
                environment.connections -= 1
                if not environment.connections:
                    environment.close()
                    self._open = {k: e for k, e in self._open.items() if e is not environment}

    def _fold_journals(self) -> None:
        for environment in list(self._open.values()):
            environment.fold_journal()

    def _pause(self) -> None:
        self._lock.acquire()
        for environment in self._open.values():
            environment.lock.acquire_exclusive()

    def _resume(self) -> None:
        for environment in self._open.values():
            environment.lock.release_exclusive()
        self._lock.release()

    def _start_again(self) -> None:
        self._lock = threading.RLock()
        for environment in self._open.values():
            environment.forget_parent()


registry = _Registry()
