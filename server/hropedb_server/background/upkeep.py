"""What a server does unasked: it watches the log, keeps the catalog up, and collects garbage."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import now_us
from hropedb.versioning.store import Store
from hropedb_server import logs, metrics
from hropedb_server.background import heap
from hropedb_server.background.gc_process import GcProcess
from hropedb_server.background.thread_pool import ThreadPool
from hropedb_server.settings import Settings

_WATCH_SECONDS = 0.2
_CATALOG_SECONDS = 0.5
_TRIM_SECONDS = 5
GC_CHECK_SECONDS = 60
GC_RETRY_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 5
_LAST_GC = b"last scheduled gc"
_GC_LOCK = "\x01scheduled gc"


class Upkeep:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._gc_us = store, int(settings.gc_hours * 3600e6)
        self.gc_process = GcProcess(settings)
        self._position = self._catalog_position = 0
        self.moved = asyncio.Event()
        """Set, and replaced, when the log may have grown. Take it before reading the log."""
        chores: list[tuple[str, Callable[[], bool | None], float]] = [
            ("log", self._has_moved, _WATCH_SECONDS),
            ("catalog", self._update_catalog, _CATALOG_SECONDS),
            ("heap", heap.trim, _TRIM_SECONDS),
        ]
        if self._gc_us:
            chores.append(("gc", self._collect, min(GC_CHECK_SECONDS, self._gc_us / 4e6)))
        self._pool = ThreadPool("upkeep", len(chores), 0)
        self._tasks = [asyncio.create_task(self._repeat(*chore)) for chore in chores]

    def wake_feeds(self) -> None:
        moved, self.moved = self.moved, asyncio.Event()
        moved.set()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.gc_process.stop()
        self._pool.close()

    async def _repeat(
        self, task: str, work: Callable[[], bool | None], every_seconds: float
    ) -> None:
        """`work` says whether it found anything to do."""
        pause = every_seconds
        while True:
            await asyncio.sleep(pause)
            try:
                if await self._pool.run_admitted(work):
                    metrics.UPKEEP.labels(task, "done").inc()
                    self.wake_feeds()
                pause = every_seconds
            except Exception as error:
                metrics.UPKEEP.labels(task, "failed").inc()
                logs.note(logging.WARNING, f"{task} failed", **logs.describe(error))
                pause = max(every_seconds, min(2 * pause, _LONGEST_PAUSE_SECONDS))

    def _has_moved(self) -> bool:
        before, self._position = self._position, self._store.changes("", None, 1)[1]
        return self._position != before

    def _update_catalog(self) -> bool:
        position = self._store.changes("", None, 1)[1]
        if position == self._catalog_position:
            return False
        self._store.update_catalog()
        self._catalog_position = position
        return True

    def _collect(self) -> bool:
        """The store keeps the time, so that restarts don't put gc off, and one server runs it.

        Until a run has succeeded, that time is set back, so that the next is due soon. Then a run
        that fails, or whose server dies, is tried again.
        """
        backend = self._store.backend
        set_back_us = max(self._gc_us - GC_RETRY_SECONDS * 1_000_000, 0)

        def last_us(reader: Reader) -> int:
            return int(reader.value(Space.SETTINGS, _LAST_GC) or 0)

        def note_time(writer: Writer, back_us: int = 0) -> None:
            writer.set_value(Space.SETTINGS, _LAST_GC, b"%d" % (now_us() - back_us))

        def claim(writer: Writer) -> bool:
            if now_us() - (last := last_us(writer)) < self._gc_us:
                return False
            note_time(writer, set_back_us if last else 0)  # a store's first run waits its turn
            return last > 0

        def renew_claim() -> None:
            backend.write(partial(note_time, back_us=set_back_us), [_GC_LOCK])

        is_due = now_us() - backend.read(last_us) >= self._gc_us
        if not (is_due and backend.write(claim, [_GC_LOCK])):
            return False
        self.gc_process.run(renew_claim)
        backend.write(note_time, [_GC_LOCK])
        return True
