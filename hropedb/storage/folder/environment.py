"""A folder's LMDB environment: one in each process, however many connections share it."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import lmdb

from hropedb.errors import CorruptionError, HropeError, InvalidInputError, UnavailableError
from hropedb.storage.folder.gate import Gate
from hropedb.storage.folder.journal import Journal, Table, write_entry
from hropedb.storage.records import FORMAT_VERSION

T = TypeVar("T")

DATA_FILE = "data.mdb"
MIN_MAP_BYTES = 256 << 20

_FORMAT_KEY = b"hropedb"
_WRITES_PER_READER_CHECK = 64
_DAMAGE = (lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError, lmdb.IncompatibleError)


class Databases(NamedTuple):
    table: Any
    packs: Any
    node_index: Any


class Files(NamedTuple):
    """One open environment."""

    env: lmdb.Environment
    dbs: Databases
    journal: Journal


def open_files(path: Path, subdir: bool = True, durable: bool = True, size: int = 0) -> Files:
    """Opens an environment, and makes an empty store of it if it is new."""
    env = lmdb.open(
        str(path),
        map_size=max(MIN_MAP_BYTES, size),
        subdir=subdir,
        sync=durable,
        lock=durable,
        mode=0o777,
        readahead=False,
        max_readers=2046,
        max_dbs=len(Databases._fields),
        lib_version=0,
    )
    try:
        with env.begin() as txn:
            is_new = not _check_format(txn, path)
        if is_new:
            with env.begin(write=True) as txn:
                if not _check_format(txn, path):
                    _open_databases(env, txn)
                    txn.put(_FORMAT_KEY, b"%d" % FORMAT_VERSION)
                    write_entry(txn, 0, {b"v\0identity": os.urandom(16)})
        env.reader_check()
        return Files(env, _open_databases(env, None), Journal())
    except BaseException:
        env.close()
        raise


def _open_databases(env: lmdb.Environment, txn: Any) -> Databases:
    create = txn is not None
    return Databases(
        env.open_db(b"table", txn, create=create),
        env.open_db(b"packs", txn, create=create),
        env.open_db(b"index", txn, create=create, dupsort=True, dupfixed=True),
    )


def _check_format(txn: "lmdb.Transaction[bytes]", path: Path) -> bool:
    """Whether the environment is a store already, as opposed to empty."""
    version = txn.get(_FORMAT_KEY)
    if version is None and txn.cursor().first():
        raise InvalidInputError(f"{path} holds an LMDB database that is not a hropedb store")
    if version not in (None, b"%d" % FORMAT_VERSION):
        raise InvalidInputError(
            f"{path} is a store of format {(version or b'').decode(errors='replace')}, and this "
            f"hropedb reads format {FORMAT_VERSION}: upgrade hropedb"
        )
    return version is not None


def translate(error: lmdb.Error, folder: Path) -> HropeError:
    kind = CorruptionError if isinstance(error, _DAMAGE) else UnavailableError
    return kind(f"the store at {folder}: {error}")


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


class Environment:
    """Opens on first use, and again after `fork()`. While open it shares the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.connections = 0
        self.gate = Gate()
        self._collector = threading.Lock()
        self._files: Files | None = None
        self._attachment: int | None = None
        self._writes = 0

    def run(
        self, work: Callable[["lmdb.Transaction[bytes]", Databases, Table], T], write: bool
    ) -> T:
        while True:
            ticket, remedy = object(), self._open
            try:
                self.gate.enter(ticket)
                if self._files:
                    return self._transact(self._files, work, write)
            except lmdb.MapFullError:
                remedy = self._grow
            except lmdb.MapResizedError:
                remedy = self._fit
            except lmdb.Error as error:
                if not (isinstance(error, lmdb.ReadersFullError) and self._free_dead_readers()):
                    raise translate(error, self.folder) from None
            finally:
                self.gate.leave(ticket)
            with self._alone():
                remedy()

    def _transact(
        self,
        files: Files,
        work: Callable[["lmdb.Transaction[bytes]", Databases, Table], T],
        write: bool,
    ) -> T:
        if write:
            self._writes += 1
            if self._writes % _WRITES_PER_READER_CHECK == 0:
                self._free_dead_readers()
        with files.env.begin(write=write) as txn:
            table = Table(txn, files.dbs.table, files.journal.view(txn, txn.id() - write))
            result = work(txn, files.dbs, table)
            if write:
                table.flush()
            return result

    def _free_dead_readers(self) -> int:
        """A killed reader's slot would keep every later page from being reused."""
        return self._files.env.reader_check() if self._files else 0

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps this process's other threads out."""
        self.gate.shut()
        try:
            yield
        except lmdb.Error as error:
            self._shut_down()
            raise translate(error, self.folder) from None
        except OSError as error:
            raise UnavailableError(f"the store at {self.folder}: {error.strerror}") from None
        finally:
            self.gate.open()

    def _attach(self, mode: int) -> None:
        self._attachment = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._attachment, mode)
            data = self.folder / DATA_FILE
            is_new = not data.exists()
            self._files = open_files(self.folder, size=0 if is_new else 2 * data.stat().st_size)
            if is_new:
                sync_path(self.folder)
                sync_path(self.folder.parent)
            if data.stat().st_size < self._used_bytes() // 2:
                raise CorruptionError(f"{data} is cut short")
        except BaseException:
            self._shut_down()
            raise

    def _used_bytes(self) -> int:
        assert self._files
        return (self._files.env.info()["last_pgno"] + 1) * self._files.env.stat()["psize"]

    def _open(self) -> None:
        if not self._files:
            self._attach(fcntl.LOCK_SH)

    def _grow(self) -> None:
        if self._files:
            self._files.env.set_mapsize(2 * self._files.env.info()["map_size"])

    def _fit(self) -> None:
        if self._files:
            self._files.env.set_mapsize(2 * self._used_bytes())

    def _shut_down(self) -> None:
        if self._files:
            self._files.env.close()
        if self._attachment is not None:
            os.close(self._attachment)
        self._files = self._attachment = None

    def close(self) -> None:
        with self._alone():
            self._shut_down()

    def replace_data(self, make: Callable[[Files], Path]) -> None:
        """Swaps in the data file that `make` writes. No other process may have the store open."""
        with self._alone():
            self._shut_down()
            try:
                self._attach(fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UnavailableError(
                    f"compact needs {self.folder} to itself, and another process has it open"
                ) from None
            try:
                assert self._files
                fresh = make(self._files)
                self._files.env.close()
                fresh.replace(self.folder / DATA_FILE)
                sync_path(self.folder)
            finally:
                self._shut_down()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        # A POSIX lock, unlike flock, is not passed on to a child of fork().
        path = self.folder / "collector.lock"
        with self._collector, _descriptor(path, os.O_RDWR | os.O_CREAT) as descriptor:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            yield

    def forget_parent(self) -> None:
        self._shut_down()
        self.gate, self._collector = Gate(), threading.Lock()


class _Registry:
    """LMDB must never be opened twice in one process, nor be in a transaction at `fork()`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open: dict[tuple[int, int], Environment] = {}
        self._released: list[Environment] = []
        os.register_at_fork(
            before=self._pause, after_in_parent=self._resume, after_in_child=self._start_again
        )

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

    def _pause(self) -> None:
        self._lock.acquire()
        for environment in self._open.values():
            environment.gate.shut()

    def _resume(self) -> None:
        for environment in self._open.values():
            environment.gate.open()
        self._lock.release()

    def _start_again(self) -> None:
        self._lock = threading.RLock()
        for environment in self._open.values():
            environment.forget_parent()


registry = _Registry()
