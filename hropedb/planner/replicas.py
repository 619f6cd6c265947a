"""Splits a layout over replicas.

Each takes a stretch of the depth-first order, so a cut loses one shared prefix at most.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import sub

from hropedb.limits import REQUESTS_PER_PLAN
from hropedb.planner.checks import whole_number
from hropedb.planner.kernels import Served
from hropedb.planner.problem import Problem


def cut_points(costs: Sequence[int], shared: Sequence[int], count: int) -> list[int]:
    """Cuts a depth-first order into `count` stretches, so that the busiest computes least.

    `costs` are whole prompts, and `shared` is what each has in common with the one before, which
    the first of a stretch computes again. Stretch i is from result[i] up to result[i + 1].
    """
    count = whole_number("the number of replicas", count, 1)
    REQUESTS_PER_PLAN.check(count)
    computed = list(accumulate(map(sub, costs, shared), initial=0))

    def fill(load: int) -> list[int]:
        cuts = [0]
        while len(cuts) <= count and (start := cuts[-1]) < len(costs):
            cuts.append(bisect_right(computed, computed[start] - shared[start] + load) - 1)
        return cuts

    loads = range(max(costs, default=0), sum(costs) + 1)
    cuts = fill(loads[bisect_left(loads, len(costs), key=lambda load: fill(load)[-1])])
    return cuts + [len(costs)] * (count + 1 - len(cuts))


def split(
    layout: Problem, depth_first: Served, schedule: Sequence[int], count: int
) -> list[list[int]]:
    """Each replica's requests, in the order of `schedule`."""
    order, reused = depth_first
    weights = layout.row_weights()
    cuts = cut_points([weights[r] for r in order], [reused[r] for r in order], count)
    turn = {request: position for position, request in enumerate(schedule)}
    return [sorted(order[start:stop], key=turn.__getitem__) for start, stop in pairwise(cuts)]
