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

_Job = tuple["asyncio.Future[Any]", Callable[..., Any], tuple[Any, ...]]


def busy(what: str) -> UnavailableError:
    return UnavailableError(f"the server is busy: too many {what}")


class Lane:
    """Like an executor, at a third of the cost: jobs that end together wake the loop once."""

    def __init__(self, name: str, threads: int, queue_length: int) -> None:
        self._name, self._most_threads, self._most_jobs = name, threads, threads + queue_length
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._ended: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._is_waking = False
        self._threads = self._unfinished = 0

    def run(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        if self._unfinished >= self._most_jobs:
            raise busy(f"{self._name} are waiting")
        return self.insist(work, *arguments)

    def insist(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """For the rest of something that was let in, which must not be refused halfway."""
        if self._unfinished >= self._threads < self._most_threads:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._threads += 1
        self._unfinished += 1
        future = self._loop.create_future()
        self._jobs.put((future, work, arguments))
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                self._ended.append((job[0], job[1](*job[2]), None))
            except BaseException as error:
                self._ended.append((job[0], None, error))
            del job  # or an idle thread would keep its last arguments alive
            if not self._is_waking:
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
