"""A cache of decoded rows, which a writer can fill with what it has just encoded."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """Threads may share it. Once full, it starts again."""

    def __init__(self, most: int) -> None:
        self._most = most

    def note(self, key: K, value: V) -> V:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
