"""Remembers what names stood for, for as long as no process commits."""

from collections.abc import Callable
from typing import Any, TypeVar

import lmdb

from hropedb.storage.backend import Places, Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.folder.environment import Environment
from hropedb.storage.folder.files import Files
from hropedb.storage.folder.journal import START, JournalPosition
from hropedb.storage.folder.tables import Tables

T = TypeVar("T")

_RESULTS = 4096


class LookupCache:
    """Thread-safe. Every commit either raises LMDB's transaction id or moves the journal's end."""

    def __init__(self) -> None:
        self._known: tuple[Files | None, int, JournalPosition, BoundedCache[Places, Any]]
        self._known = None, 0, START, BoundedCache(0)

    def look_up(
        self, environment: Environment, places: Places, work: Callable[[Reader, Places], T]
    ) -> T:
        files, txn_id, position, results = self._known
        found: T | None = results.get(places)
        if found is not None and files:
            try:
                with environment.lock.mutex:  # which keeps the files open, and fork() waiting
                    is_same = files is environment.files and files.env.begin().id() == txn_id
                if is_same and files.replay.journal.ends_at(position):
                    return found
            except (lmdb.Error, OSError):
                pass  # a transaction knows how to recover, or what to raise

        def read(tables: Tables) -> T:
            result, known = work(tables, places), self._known
            state = environment.files, tables.txn.id(), tables.table.position
            if known[:3] != state:
                known = self._known = *state, BoundedCache(_RESULTS)
            known[3].put(places, result)
            return result

        return environment.run(read, False)
