"""The embedded backend: an LMDB environment and its journal, in a folder."""

import os
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import TypeVar

from hropedb.errors import AlreadyExistsError, InvalidInputError, NotFoundError, UnavailableError
from hropedb.storage import failover
from hropedb.storage.backend import Places, Reader, Writer
from hropedb.storage.folder.copy import copy_store
from hropedb.storage.folder.environment import COLLECTOR_LOCK_FILE, Environment, registry, translate
from hropedb.storage.folder.files import DATA_FILE, NEW_DATA_FILE, Files, publish
from hropedb.storage.folder.journal import JOURNAL_FILE, has_entries
from hropedb.storage.folder.lookups import LookupCache
from hropedb.storage.folder.tables import Tables
from hropedb.storage.paths import open_or_create, user_path

T = TypeVar("T")

CATALOG_FILE = "catalog.sqlite"


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InvalidInputError(f"{folder} is not a folder") from None
    except OSError as error:
        raise UnavailableError(f"can't make the folder {folder}: {error.strerror}") from None


class FolderBackend:
    single_writer, has_bucket = True, False

    def __init__(self, location: str, create: bool = True) -> None:
        self._folder = user_path(location).resolve()
        if not create and not (self._folder / DATA_FILE).exists():
            raise NotFoundError(f"there is no store at {location}")
        _make_folder(self._folder)
        self.catalog_location: object = self._folder / CATALOG_FILE
        self._lookups = LookupCache()
        self._has_noted_origin = False
        self._shared: Environment | None = registry.acquire(self._folder)
        self._release = weakref.finalize(self, registry.release, self._shared)
        try:
            self.read(lambda _: None)
        except BaseException:
            self.close()
            raise

    @property
    def _environment(self) -> Environment:
        if self._shared is None:
            raise UnavailableError(f"the connection to {self._folder} is closed")
        return self._shared

    def read(self, work: Callable[[Reader], T]) -> T:
        return self._environment.run(work, False)

    peek = read

    def look_up(self, places: Places, work: Callable[[Reader, Places], T]) -> T:
        return self._lookups.look_up(self._shared or self._environment, places, work)

    def write(self, work: Callable[[Writer], T], locks: Collection[str] = ()) -> T:
        if self._has_noted_origin:
            return self._environment.run(work, True)

        def first(writer: Writer) -> T:
            failover.note_origin(writer, self._origin(), writer.last_position())
            return work(writer)

        result = self._environment.run(first, True)
        self._has_noted_origin = True
        return result

    def _origin(self) -> bytes:
        """When gc's lock file was made. Nothing writes to it, and no copy can keep that time."""
        with FileIO(self._folder / COLLECTOR_LOCK_FILE, opener=open_or_create) as file:
            return b"%d" % os.fstat(file.fileno()).st_ctime_ns

    def settle_log(self) -> None:
        """With one writer at a time, the log is always settled."""

    def collecting(self) -> AbstractContextManager[object]:
        return self._environment.collecting()

    def check_keys(self) -> None:
        self._environment.run(Tables.check_keys, False)

    def tidy_bucket(self) -> None:
        """A folder has none."""

    def disk_bytes(self) -> int:
        size = 0
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    def compact(self) -> None:
        """Also deletes the catalog, whose free pages may hold purged text. It is built again."""

        def make(files: Files) -> Path:
            for path in self._folder.glob(f"{CATALOG_FILE}*"):
                path.unlink()
            with files.env.begin(write=True) as txn:  # only a writer may recover the journal
                return copy_store(Tables(txn, files, True), self._folder, self._folder)

        with self.collecting():
            self._environment.replace_data(make)
        self.read(lambda _: None)

    def backup(self, folder: Path) -> None:
        _make_folder(folder)
        copy = partial(copy_store, source=self._folder, folder=folder)
        try:
            others = {path.name for path in folder.iterdir()} - {NEW_DATA_FILE, JOURNAL_FILE}
            if others or has_entries(folder / JOURNAL_FILE):
                raise AlreadyExistsError(f"{folder} is not empty")
            self._environment.run(copy, False)
            publish(folder.resolve())
        except OSError as error:
            raise translate(error, folder) from None

    def close(self) -> None:
        self._shared = None
        self._release()
        registry.close_released()
