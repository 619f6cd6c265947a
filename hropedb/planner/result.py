"""What planning returns."""

from functools import cached_property
from typing import Any

from hropedb.planner import cache, kernels, replicas
from hropedb.planner.problem import Problem


def saving(cost: int, baseline_cost: int) -> float:
    return 1 - cost / baseline_cost if baseline_cost else 0.0


class Plan:
    """An order for each request's chunks, and an order in which to serve the requests.

    Costs are in tokens of chunks, and each is computed when it is first read. Lists that describe
    requests are in input order.
    """

    def __init__(
        self, given: Problem, layout: Problem, served: kernels.Served | None = None
    ) -> None:
        self._given = given
        self._layout = layout
        self._served = served or self._depth_first

    @cached_property
    def orders(self) -> list[list[Any]]:
        """Each request's chunk ids, in prompt order."""
        return self._layout.rows_of_ids()

    @cached_property
    def schedule(self) -> list[int]:
        """Request indices, in serving order."""
        return self._served.schedule.tolist()

    @cached_property
    def reused(self) -> list[int]:
        """For each request, the tokens that are computed already when its turn comes."""
        return self._served.reused.tolist()

    @cached_property
    def total(self) -> int:
        """The cost with no cache at all."""
        return self._given.total()

    @cached_property
    def cost(self) -> int:
        """The weight of the trie of `orders`: what an unbounded cache still computes."""
        return self.total - sum(self._depth_first.reused)

    @cached_property
    def baseline_cost(self) -> int:
        """The cost of the chunk orders that were given."""
        return self.total - sum(kernels.depth_first(self._given).reused)

    @cached_property
    def lower_bound(self) -> int:
        """No layout of these requests costs less, even without pins or a window."""
        return kernels.bounds(self._given).best

    @property
    def saving(self) -> float:
        """The fraction of `baseline_cost` that is saved. Pins can make it negative."""
        return saving(self.cost, self.baseline_cost)

    @property
    def gap(self) -> float:
        """The cost is at most this fraction above the optimum."""
        return self.cost / self.lower_bound - 1 if self.lower_bound else 0.0

    def replay(
        self,
        capacity: int | None = None,
        block_size: int = 1,
        policy: str = "schedule",
        window: int | None = None,
    ) -> cache.Replay:
        """Serves `orders` through a cold LRU prefix cache of `capacity` tokens, in whole blocks.

        The policies `schedule` and `arrival` serve in this plan's order and in input order.
        `longest-prefix` and `depth-first` reorder each `window` arrivals (by default, all).
        """
        schedule = self._served.schedule
        return cache.replay(self._layout, schedule, capacity, block_size, policy, window)

    def split(self, count: int) -> list[list[int]]:
        """One schedule for each of `count` replicas, balanced in the tokens that they compute."""
        return replicas.split(self._layout, self._depth_first, self.schedule, count)

    @cached_property
    def _depth_first(self) -> kernels.Served:
        return kernels.depth_first(self._layout)

    def __repr__(self) -> str:
        return (
            f"<Plan of {self._given.request_count:,} requests: "
            f"cost {self.cost:,}, baseline {self.baseline_cost:,}>"
        )
