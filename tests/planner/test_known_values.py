"""The values of "Prefix Sharing Is a Sorting Problem", with unit weights."""

import random
from itertools import combinations, permutations

import pytest

from hropedb import plan
from tests.planner.oracle import best_global_order, check, leave_one_out, spelled


@pytest.mark.parametrize(
    ("instance", "optimum", "global_order"),
    [
        ("012 013 023 123", 8, 9),
        ("12 012 03 013", 6, 7),
        ("0145 0236 1236 1245 1345 1456 2346 2356", 14, 21),
    ],
)
def test_a_global_order_loses(instance, optimum, global_order):
    requests = spelled(instance)
    for method in ("exact", "anneal", "auto"):
        assert check(plan(requests, method=method), requests) == optimum
    assert best_global_order(requests) == global_order
    assert plan(requests, method="frequency").cost >= global_order


def test_small_leave_one_out_costs_the_sorting_numbers():
    costs = [plan(leave_one_out(n), method="exact").cost for n in range(2, 11)]
    assert costs == [2, 5, 8, 12, 16, 20, 24, 29, 34]


@pytest.mark.parametrize(
    ("n", "optimum", "global_order"),
    [(16, 64, 135), (32, 160, 527), (64, 384, 2079), (128, 896, 8255)],
)
def test_large_leave_one_out(n, optimum, global_order):
    requests = leave_one_out(n)
    assert check(plan(requests, method="greedy"), requests) == optimum
    assert check(plan(requests, method="frequency"), requests) == global_order
    assert check(plan(requests, method="hitting-set"), requests) == global_order


def test_a_lattice_too_large_to_build_still_gets_a_bound():
    result = plan(leave_one_out(40), method="greedy")
    assert 2 * 40 - 2 <= result.lower_bound <= result.cost


def test_greedy_saves_one_or_two_by_its_ties():
    requests = spelled("0123 14 2578 46")
    exact = plan(requests, method="exact")
    assert exact.total - exact.cost == 2
    savings = {exact.total - plan(order, method="greedy").cost for order in permutations(requests)}
    assert savings <= {1, 2}


@pytest.mark.parametrize("seed", range(30))
def test_two_chunks_a_request_is_vertex_cover(seed):
    rng = random.Random(seed)
    edges = rng.sample(list(combinations(range(6), 2)), rng.randint(1, 12))
    cover = next(
        size
        for size in range(7)
        for chosen in combinations(range(6), size)
        if all(a in chosen or b in chosen for a, b in edges)
    )
    assert plan(edges, method="exact").cost == len(edges) + cover == best_global_order(edges)
