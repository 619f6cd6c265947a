"""Threads for bulk work that releases the GIL."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Thread
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Crew:
    """Two threads at a time. What they can't do, the caller does, and so meets any error itself.

    Not a ThreadPoolExecutor: `fork()` holds the lock that its `submit` needs, while it waits for
    the transactions that use a crew.
    """

    def __init__(self) -> None:
        self._threads: list[Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        """Starts on the items now. Iterating waits for the results. An item may be done twice."""
        waiting, done = enumerate(items), dict[int, R]()
        earlier, threads = self._threads[:], list[Thread]()

        def serve(turn: int) -> None:
            _join(earlier[turn : turn + 1])
            with suppress(Exception):
                for index, item in waiting:
                    done[index] = work(item)

        def results() -> Iterator[R]:
            _join(threads)
            for index, item in enumerate(items):
                yield done[index] if index in done else work(item)

        with suppress(RuntimeError):  # Python is shutting down, or has no thread to give
            for turn in range(2):
                # A daemon, since Ctrl-C inside `start` can leave it blocked before it ever runs.
                thread = Thread(target=serve, args=(turn,), name="hropedb", daemon=True)
                thread.start()
                threads.append(thread)
                self._threads[turn : turn + 1] = [thread]
        return results()

    def close(self) -> None:
        _join(self._threads)


def _join(threads: list[Thread]) -> None:
    for thread in threads:
        thread.join()
