import math
import random
from collections import Counter
from itertools import combinations, permutations

import pytest

from hropedb import InvalidInputError, LimitError, plan
from hropedb.planner import METHODS, kernels
from hropedb.planner.problem import Problem
from tests.planner import oracle
from tests.planner.oracle import check, random_instance, trie_cost

GENERAL = [method for method in METHODS if method != "interval"]


def test_exact_equals_brute_force():
    rng = random.Random(1)
    for _ in range(200):
        requests, weights = random_instance(rng, requests=5, chunks=5, size=3, lightest=0)
        cost = check(plan(requests, weights, method="exact"), requests, weights)
        assert cost == oracle.brute_force(requests, weights)


def test_bounds_optimum_and_methods_are_in_order():
    rng = random.Random(2)
    for turn in range(2500):
        requests, weights = random_instance(rng, requests=9, lightest=turn % 2)
        plans = {
            method: plan(requests, weights, method=method)
            for method in GENERAL
            if method != "anneal" or turn % 10 == 0
        }
        costs = {method: check(result, requests, weights) for method, result in plans.items()}
        exact = plans["exact"]
        assert exact.lower_bound <= exact.cost == min(costs.values()) == costs["auto"]
        assert 2 * (exact.total - costs["greedy"]) >= exact.total - exact.cost
        assert exact.baseline_cost == costs["input"] == trie_cost(requests, weights)
        assert exact.total - sum(exact.reused) == exact.cost


def test_the_tree_bound_is_the_spanning_tree():
    rng = random.Random(3)
    for _ in range(300):
        requests, weights = random_instance(rng, requests=14, chunks=12)
        bounds = kernels.bounds(Problem.of(requests, weights))
        assert bounds.tree == oracle.tree_bound(requests, weights)
        assert bounds.best >= max(bounds.tree, bounds.dual)


def test_requests_wider_than_a_word_are_bounded_soundly():
    rng = random.Random(4)
    for _ in range(20):
        requests = [rng.sample(range(150), rng.randint(60, 140)) for _ in range(8)]
        exact = plan(requests, method="exact")
        assert oracle.tree_bound(requests, None) <= exact.lower_bound <= check(exact, requests)


def test_greedy_is_the_plain_algorithm_where_nothing_ties():
    rng = random.Random(5)
    for _ in range(100):
        requests, _ = random_instance(rng, requests=20, chunks=25, size=8)
        weights = {chunk: 2**chunk for chunk in range(25)}
        clusters, saved = [set(request) for request in requests], 0
        while len(clusters) > 1:
            a, b = max(combinations(clusters, 2), key=lambda p: oracle.weigh(p[0] & p[1], weights))
            clusters.remove(a)
            clusters.remove(b)
            clusters.append(a & b)
            saved += oracle.weigh(a & b, weights)
        result = plan(requests, weights, method="greedy")
        assert result.total - result.cost == saved


def test_annealing_finds_small_optima():
    rng = random.Random(6)
    for _ in range(40):
        requests = [rng.sample(range(14), 6) for _ in range(13)]
        weights = {chunk: rng.randint(50, 400) for chunk in range(14)}
        costs = [plan(requests, weights, method=method).cost for method in ("anneal", "exact")]
        assert costs[0] <= 1.01 * costs[1]


def test_auto_never_loses_to_greedy_or_the_input():
    rng = random.Random(7)
    for _ in range(8):
        requests, weights = random_instance(rng, requests=60, chunks=30, size=7)
        auto = plan(requests, weights)
        assert check(auto, requests, weights) <= plan(requests, weights, method="greedy").cost
        assert plan(auto.orders, weights, seed=1).cost <= auto.cost <= auto.baseline_cost


def test_frequency_is_one_order_most_requested_first():
    requests, _ = random_instance(random.Random(8), requests=80, chunks=30, size=9)
    counts = Counter(chunk for request in requests for chunk in request)
    orders = plan(requests, method="frequency").orders
    pairs = {pair for order in orders for pair in combinations(order, 2)}
    assert pairs
    assert all(counts[a] >= counts[b] and (b, a) not in pairs for a, b in pairs)


def test_hitting_set_splits_on_the_most_wanted_chunk():
    def check_node(orders):
        while orders := [order for order in orders if order]:
            counts = Counter(chunk for order in orders for chunk in order)
            most = max(counts.values())
            firsts = Counter(order[0] for order in orders)
            assert most in firsts.values()
            chunk = next(chunk for chunk in firsts if firsts[chunk] == most)
            check_node([order[1:] for order in orders if order[0] == chunk])
            orders = [order for order in orders if order[0] != chunk]

    rng = random.Random(9)
    for _ in range(50):
        check_node(
            plan(random_instance(rng, requests=30, chunks=12)[0], method="hitting-set").orders
        )


def test_interval_accepts_exactly_the_consecutive_ones():
    def has_line(requests):
        def adjacent(line, chunk):
            places = [place for place, request in enumerate(line) if chunk in request]
            return places[-1] - places[0] == len(places) - 1

        chunks = set().union(*requests)
        return any(all(adjacent(line, c) for c in chunks) for line in permutations(requests))

    rng, outcomes = random.Random(10), Counter()
    for _ in range(500):
        requests = [rng.sample(range(7), rng.randint(1, 3)) for _ in range(rng.randint(3, 6))]
        outcomes[possible := has_line(requests)] += 1
        if possible:
            check(plan(requests, method="interval"), requests)
        else:
            with pytest.raises(InvalidInputError, match="consecutive-ones"):
                plan(requests, method="interval")
    assert min(outcomes[True], outcomes[False]) > 50


def test_interval_copies_a_chunk_logarithmically_often():
    rng = random.Random(11)
    for _ in range(150):
        count = rng.randint(2, 120)
        requests = [[] for _ in range(count)]
        for chunk in range(rng.randint(1, 60)):
            start = rng.randrange(count)
            for request in requests[start : start + rng.choice((2, 3, 9, 40, 100))]:
                request.append(chunk)
        rng.shuffle(requests)
        orders = plan(requests, method="interval").orders
        copies = Counter(prefix[-1] for prefix in oracle.prefixes(orders))
        assert max(copies.values()) <= 2 * math.ceil(math.log2(count))


def test_exact_refuses_what_it_could_not_finish_but_takes_many_small_parts():
    with pytest.raises(LimitError, match="exact_requests is 20"):
        plan(oracle.leave_one_out(21), method="exact")
    parts = [[(part, c) for c in row] for part in range(50) for row in oracle.leave_one_out(4)]
    assert plan([[*row, (-1, 0)] for row in parts * 2], method="exact").cost == 50 * 8 + 1


@pytest.mark.parametrize("method", ["greedy", "anneal", "exact", "auto"])
def test_chunks_keep_their_relevance_order_where_it_costs_nothing(method):
    requests = [["z", "b", "y", "a"], ["b", "x", "a", "w"], ["q", "p"]]
    assert plan(requests, method=method).orders == [list("bazy"), list("baxw"), ["q", "p"]]
