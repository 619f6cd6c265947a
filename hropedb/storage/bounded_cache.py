"""A small cache of decoded rows, which a writer can also fill with what it has just encoded."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(dict[K, V]):
    """A dictionary that empties itself when it is full. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def put(self, key: K, value: V) -> V:
        if len(self) >= self._capacity:
            self.clear()
        self[key] = value
        return value
