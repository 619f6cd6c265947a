"""Threads for bulk work that releases the GIL."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Crew:
    """Two threads, started when first needed. While Python shuts down, the caller does the work."""

    def __init__(self) -> None:
        from concurrent.futures import ThreadPoolExecutor  # which a small read must not pay for

        self._pool = ThreadPoolExecutor(2, "hropedb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        """Starts on the items now. Iterating waits for the results. An item may be done twice."""
        try:
            return self._pool.map(work, items)
        except RuntimeError:
            return map(work, items)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
