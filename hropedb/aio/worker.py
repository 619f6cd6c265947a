"""Runs blocking calls in threads, so that a task may be cancelled at any moment.

A cancelled task goes on at once, and its call never starts if it has not yet. A write that has
started lands whole or not at all, and the worker's later calls wait to see which: it can't
overtake them.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import Any, Generic, TypeVar

from hropedb import forking

T = TypeVar("T")

_THREADS = 32
_cancelled: ContextVar[threading.Event] = ContextVar("cancelled")


def _stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get(None)) and cancelled.is_set():
        raise CancelledError


class InterruptibleFile:
    """A file that is read no further once the write that reads it is cancelled."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, *size: int) -> Any:
        _stop_if_cancelled()
        data = self._file.read(*size)
        _stop_if_cancelled()  # its owner may have ended it early, which is not the content's end
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def interruptible(progress: Callable[..., object] | None) -> Callable[..., None]:
    """A progress callback that also stops a long call at its next step, once it is cancelled."""

    def report(*counts: int) -> None:
        _stop_if_cancelled()
        if progress:
            progress(*counts)

    return report


class Worker:
    """The threads of one connection. Any loop may use it. Each call begins with `prepare`."""

    def __init__(self, prepare: Callable[[], object] = lambda: None) -> None:
        self._prepare = prepare
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "hropedb")
        self._unfinished: set[Future[Any]] = set()
        self._abandoned_writes: set[Future[Any]] = set()

    def _start(self, work: Callable[[], T]) -> Future[T]:
        return _tracked(self._pool.submit(copy_context().run, work), self._unfinished)

    async def run(self, call: Callable[[], T], *, writes: bool = False) -> T:
        cancelled, earlier = threading.Event(), self._abandoned_writes.copy()

        def work() -> T:
            _cancelled.set(cancelled)
            wait(earlier)
            self._prepare()
            _stop_if_cancelled()
            return call()

        future = self._start(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            cancelled.set()
            if not future.cancel() and writes:
                _tracked(future, self._abandoned_writes)
            raise

    def run_before_others(self, call: Callable[[], T]) -> Future[T]:
        """Starts a call with no `await`. Every later call waits for it to end."""

        def work() -> T:
            self._prepare()
            return call()

        return _tracked(self._start(work), self._abandoned_writes)

    async def iterate(self, begin: Callable[[], Iterator[T]], batch: int) -> AsyncGenerator[T]:
        """Fetches `batch` items on each visit to a thread, and always closes the iterator."""
        cursor = _Cursor(begin, batch)
        try:
            while not cursor.is_over:
                for item in await self.run(cursor.take):
                    yield item
        except asyncio.CancelledError:
            self._start(cursor.close)
            raise
        except GeneratorExit:
            await _shielded(self._start(cursor.close))
            raise
        if cursor.failure:
            raise cursor.failure

    def finish(self, close: Callable[[], None]) -> "asyncio.Future[None]":
        """Calls `close` after all calls so far, even if nobody waits, and ends the threads."""
        earlier = self._unfinished.copy()

        def work() -> None:
            wait(earlier)
            close()

        closing = self._start(work)
        pool, self._pool = self._pool, ThreadPoolExecutor(_THREADS, "hropedb")
        pool.shutdown(wait=False)
        return _shielded(closing)


def _tracked(future: Future[T], futures: set[Future[Any]]) -> Future[T]:
    futures.add(future)
    future.add_done_callback(futures.discard)
    return future


def _shielded(future: Future[T]) -> "asyncio.Future[T]":
    return asyncio.shield(asyncio.wrap_future(future))


class _Cursor(Generic[T]):
    """An iterator that any thread may advance. An error is kept until earlier items are out."""

    def __init__(self, begin: Callable[[], Iterator[T]], batch: int) -> None:
        self._begin, self._batch = begin, batch
        self._items: Iterator[T] | None = None
        self._lock = threading.Lock()
        self.is_over = False
        self.failure: Exception | None = None

    def take(self) -> list[T]:
        taken: list[T] = []
        with self._lock:
            if not self.is_over:
                try:
                    self._items = self._items or self._begin()
                    taken.extend(islice(self._items, self._batch))
                except Exception as error:
                    self.failure = error
                self.is_over = len(taken) < self._batch
        return taken

    def close(self) -> None:
        with self._lock:
            self.is_over = True
            if close := getattr(self._items, "close", None):
                close()
