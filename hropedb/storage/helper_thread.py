"""A second core for bulk work that releases the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Thread
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class HelperThread:
    """Maps a function over items on two threads: one background thread, and the caller's.

    An item that fails in the background is done again by the caller, which so gets the exception.
    There is one background thread because a second would only compete with the caller for the GIL.
    It is not a ThreadPoolExecutor: `fork()` holds the lock that its `submit` needs while waiting
    for open transactions, which would deadlock a transaction that submits.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._helper: Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        """Starts on the items now. Iterating joins in. An item may be done twice."""
        waiting, done = enumerate(items), dict[int, R]()

        def job() -> None:
            for index, item in waiting:
                done[index] = work(item)

        def results() -> Iterator[R]:
            job()
            if len(done) < len(items) and not self._jobs:
                self._wait()
            for index, item in enumerate(items):
                yield done[index] if index in done else work(item)

        self._jobs.append(job)
        if not (self._helper and self._helper.is_alive()):
            with suppress(RuntimeError):  # Python is shutting down, or has no thread to give
                # A daemon, since Ctrl-C inside `start` can leave it blocked before it ever runs.
                helper = Thread(target=self._help, name="hropedb", daemon=True)
                helper.start()
                self._helper = helper
        return results()

    def _help(self) -> None:
        with suppress(Exception):  # running out of jobs is one
            while True:
                self._jobs.popleft()()

    def _wait(self) -> None:
        if self._helper:
            self._helper.join()

    def close(self) -> None:
        self._jobs.clear()
        self._wait()
