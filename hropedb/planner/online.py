"""Plans requests as they arrive."""

import threading
from array import array
from collections.abc import Hashable

from hropedb.planner import cache, kernels
from hropedb.planner.live import LiveTrie
from hropedb.planner.problem import Problem, Requests, Weights
from hropedb.planner.result import Plan

_UNKNOWN = 2**32 - 1
_PLAN, _KEEP = kernels.options("auto", 0), kernels.options("input", 0)


class OnlinePlanner:
    """Mirrors one engine's prefix cache, of `capacity` tokens, and lays arrivals out to hit it.

    Threads may share it, and its memory is bounded whatever the capacity. Requests in different
    contexts share nothing but that capacity: a `context` is any hashable value that stands for what
    comes before the chunks, such as a model, a system prompt and a cache salt.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._live = LiveTrie(cache.capacity_tokens(capacity))
        self._lock = threading.Lock()
        self._names = _Names()

    def place(
        self, requests: Requests, weights: Weights = None, *, context: Hashable = None
    ) -> Plan:
        """Plans one window of arrivals, and takes it that they are then served.

        The plan's `reused` counts what earlier windows left in the cache. Its costs and its bound
        are those of this window alone. A lone request takes tens of microseconds. Raises
        `InvalidInputError` for a missing weight.
        """
        window = Problem.of(requests, weights)
        return Plan(window, *self._serve(window, context, _PLAN))

    def match(
        self, requests: Requests, weights: Weights = None, *, context: Hashable = None
    ) -> list[int]:
        """The most tokens that each request could reuse now. Changes nothing."""
        window = Problem.of(requests, weights)
        with self._lock:
            names = [self._names.find((context, chunk)) for chunk in window.ids]
            return self._live.match(window, array("I", names))

    def warm(self, plan: Plan, *, context: Hashable = None) -> None:
        """Starts from a plan of past traffic, as if the engine had just served that."""
        self._serve(plan._layout, context, _KEEP)

    @property
    def tokens(self) -> int:
        """The tokens that the cache holds now."""
        with self._lock:
            return self._live.tokens

    def _serve(
        self, window: Problem, context: Hashable, settings: object
    ) -> tuple[Problem, kernels.Served]:
        with self._lock:
            names = array("I", [self._names.use((context, chunk)) for chunk in window.ids])
            self._names.unplaced += len(names)
            placed = self._live.place(window, names, settings)
            self._names.unplaced -= len(names)
            self._names.age(self._live.name_count)
            return placed


class _Names:
    """Small numbers for chunks, taken back once the kernels have forgotten those.

    The kernels forget the least recently placed first. So when as many chunks have been placed in
    this generation as they can be holding, they hold none that only the last generation used.
    """

    def __init__(self) -> None:
        self._current: dict[Hashable, int] = {}
        self._last: dict[Hashable, int] = {}
        self._spare: list[int] = []
        self.unplaced = 0  # used in this generation by calls that were interrupted

    def find(self, key: Hashable) -> int:
        return self._current.get(key, self._last.get(key, _UNKNOWN))

    def use(self, key: Hashable) -> int:
        name = self._current.get(key)
        if name is None:
            name = self._last.pop(key, None)
            if name is None:
                name = self._spare.pop() if self._spare else len(self._current) + len(self._last)
            self._current[key] = name
        return name

    def age(self, held: int) -> None:
        if len(self._current) - self.unplaced >= held:
            self._spare += self._last.values()
            self._last, self._current, self.unplaced = self._current, {}, 0
