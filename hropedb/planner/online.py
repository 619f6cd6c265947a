"""Plans requests as they arrive."""

import threading
from array import array
from collections import OrderedDict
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
        self._names: OrderedDict[Hashable, int] = OrderedDict()  # least recently placed first
        self._spare_names: list[int] = []

    def place(
        self, requests: Requests, weights: Weights = None, *, context: Hashable = None
    ) -> Plan:
        """Plans one window of arrivals, and takes it that they are then served.

        The plan's `reused` counts what earlier windows left in the cache. Its costs and its bound
        are those of this window alone.
        """
        window = Problem.of(requests, weights)
        return Plan(window, *self._serve(window, context, _PLAN))

    def match(
        self, requests: Requests, weights: Weights = None, *, context: Hashable = None
    ) -> list[int]:
        """The most tokens that each request could reuse now. Changes nothing."""
        window = Problem.of(requests, weights)
        with self._lock:
            names = [self._names.get((context, chunk), _UNKNOWN) for chunk in window.ids]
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
            names = array("I", [self._name((context, chunk)) for chunk in window.ids])
            placed = self._live.place(window, names, settings)
            self._forget_names(len(names))
            return placed

    def _name(self, key: Hashable) -> int:
        name = self._names.get(key)
        if name is not None:
            self._names.move_to_end(key)
            return name
        name = self._names[key] = self._spare_names.pop() if self._spare_names else len(self._names)
        return name

    def _forget_names(self, window_names: int) -> None:
        for _ in range(len(self._names) - self._live.name_count - window_names):
            self._spare_names.append(self._names.popitem(last=False)[1])
