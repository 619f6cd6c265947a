"""Reading a store that this process can't write, and whose writers may be at work.

Such a reader can't enter LMDB's table of readers, which is what stops a writer from reusing the
pages that it reads. Instead it shares a lock on the data file, and a writer waits for that lock
before each commit to the file.
"""

import fcntl
from collections.abc import Callable
from io import FileIO
from pathlib import Path
from typing import TypeVar

import lmdb

from hropedb.errors import CorruptionError, UnavailableError
from hropedb.storage.folder.files import DATA_FILE, Files
from hropedb.storage.folder.journal import RetryReadError
from hropedb.storage.folder.tables import Tables

T = TypeVar("T")

_ATTEMPTS = 20


def wait_for_readers(folder: Path) -> None:
    """A reader that starts later is safe too: LMDB overwrites no page of the last two commits."""
    with FileIO(folder / DATA_FILE) as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def read(folder: Path, files: Files, work: Callable[[Tables], T]) -> T:
    """Release 1's writers don't wait, so a read that two commits have overtaken is repeated."""
    is_overtaken = False
    for _ in range(_ATTEMPTS):
        with FileIO(folder / DATA_FILE) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            with files.env.begin() as txn:
                first_unsafe = txn.id() + 2
                try:
                    result = work(Tables(txn, files, False))
                    if not (is_overtaken := files.env.info()["last_txnid"] >= first_unsafe):
                        return result
                except RetryReadError:
                    is_overtaken = files.env.info()["last_txnid"] > txn.id()
                except (CorruptionError, lmdb.Error):
                    if not (is_overtaken := files.env.info()["last_txnid"] >= first_unsafe):
                        raise
    if is_overtaken:
        raise UnavailableError(f"the store at {folder} changes too fast to be read without locks")
    raise files.replay.journal.damage()
