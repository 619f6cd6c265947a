"""Threads for the work that must not run on the event loop, behind bounded queues."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from hropedb.errors import UnavailableError

T = TypeVar("T")

_PATIENCE_SECONDS = 0.005

_Job = tuple["asyncio.Future[Any]", Callable[..., Any], tuple[Any, ...]]


def busy(what: str) -> UnavailableError:
    return UnavailableError(f"the server is busy: too many {what}")


class ThreadPool:
    """An executor whose jobs that end together wake the event loop once.

    With 64 callers a job costs 3 to 6 µs of CPU here, 30 to 60 µs in a `ThreadPoolExecutor`, and
    110 to 220 µs in Starlette's pool. A whole small read costs about 150 µs.

    `batched` is for jobs that seldom wait for anything, where threads would only compete for the
    GIL: one thread runs all that have gathered, and another joins it only if it falls behind.
    """

    def __init__(self, name: str, threads: int, queue_length: int, batched: bool = False) -> None:
        self._name, self._most_threads, self._most_jobs = name, threads, threads + queue_length
        self._is_batched = batched
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Job] = deque()
        self._ended: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._calls: SimpleQueue[bool] = SimpleQueue()  # each wakes a thread, to work or to end
        self._is_waking = self._is_watching = False
        self._threads = self._unfinished = 0

    def run(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        if self._unfinished >= self._most_jobs:
            raise busy(f"{self._name} are waiting")
        return self.run_admitted(work, *arguments)

    def run_admitted(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Like `run`, but past a full queue too: for a request that must not fail halfway."""
        if self._unfinished >= self._threads < self._most_threads:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._threads += 1
        self._unfinished += 1
        future = self._loop.create_future()
        self._waiting.append((future, work, arguments))
        if not self._is_batched:
            self._calls.put(True)
        elif len(self._waiting) <= 1:  # or else a call is on its way
            self._loop.call_soon(self._call_one)
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(False)

    def _call_one(self) -> None:
        if self._waiting and self._calls.empty():
            self._calls.put(True)
        if not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_PATIENCE_SECONDS, self._watch)

    def _watch(self) -> None:
        """A long job must hold up neither those behind it, nor the results of those before."""
        self._is_watching = False
        is_behind = bool(self._waiting)
        self._deliver()
        if is_behind:
            self._call_one()

    def _serve(self) -> None:
        while self._calls.get():
            while self._run_next():
                if not self._is_batched:
                    self._wake_loop()
            self._wake_loop()

    def _run_next(self) -> bool:
        try:
            future, work, arguments = self._waiting.popleft()
        except IndexError:
            return False
        try:
            self._ended.append((future, work(*arguments), None))
        except BaseException as error:
            self._ended.append((future, None, error))
        return True

    def _wake_loop(self) -> None:
        if self._ended and not self._is_waking:
            self._is_waking = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_waking = False
        while self._ended:
            future, result, error = self._ended.popleft()
            self._unfinished -= 1
            if future.cancelled():
                continue
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)
