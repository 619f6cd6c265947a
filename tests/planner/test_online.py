import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from hropedb import InvalidInputError, OnlinePlanner, plan
from tests.planner.oracle import BlockCache, check, prefixes, random_instance, trie_cost, weigh


def arrivals(seed, count, chunks=12):
    rng = random.Random(seed)
    requests = [rng.sample(range(chunks), rng.randint(0, 5)) for _ in range(count)]
    return requests, {chunk: rng.randint(1, 9) for chunk in range(chunks)}


def test_a_lone_arrival_takes_its_deepest_usable_prefix():
    requests, weights = arrivals(1, 300)
    planner, served = OnlinePlanner(), []
    for request in requests:
        usable = [prefix for prefix in prefixes(served) if set(prefix) <= set(request)]
        deepest = max((weigh(prefix, weights) for prefix in usable), default=0)
        assert planner.match([request, request], weights) == [deepest] * 2
        assert planner.tokens == trie_cost(served, weights)
        placed = planner.place([request], weights)
        assert placed.reused == [deepest]
        served += placed.orders


@pytest.mark.parametrize("capacity", [0, 7, 60, 300, None])
def test_it_mirrors_an_lru_cache(capacity):
    rng = random.Random(2)
    requests, weights = arrivals(2, 400)
    planner, engine = OnlinePlanner(capacity), BlockCache(weights, capacity)
    while window := requests[: rng.choice([1, 1, 2, 9])]:
        del requests[: len(window)]
        placed = planner.place(window, weights)
        check(placed, window, weights)
        for index in placed.schedule:
            assert placed.reused[index] == engine.serve(placed.orders[index])
        assert planner.tokens == len(engine.blocks)


def test_arrivals_give_up_a_shallow_match_to_share_more_with_each_other():
    planner = OnlinePlanner()
    planner.place([["x"], ["y"]])
    assert sum(planner.place([["x", "a", "b", "c"], ["y", "c", "b", "a"]]).reused) == 3


def test_it_learns_which_chunks_come_together():
    planner = OnlinePlanner(capacity=0)
    for n in range(5):
        planner.place([[n, "tools", "rules"]])
    assert planner.place([["new", "tools", "rules"]]).orders == [["tools", "rules", "new"]]


def test_contexts_share_only_the_capacity():
    planner = OnlinePlanner(capacity=4)
    planner.place([["a", "b"]], context="one")
    assert planner.match([["b", "a"]], context="one") == [2]
    assert planner.match([["b", "a"]]) == [0]
    other = planner.place([["b", "a"]], context="two")
    assert (other.orders, other.reused) == ([["b", "a"]], [0])
    planner.place([["a", "b"]], context="three")
    assert (planner.match([["a", "b"]], context="one"), planner.tokens) == ([0], 4)


def test_it_starts_from_an_offline_plan():
    requests, weights = random_instance(random.Random(3), requests=40)
    past = plan(requests, weights)
    planner = OnlinePlanner()
    planner.warm(past)
    assert planner.tokens == past.cost
    assert planner.match(requests, weights) == [weigh(request, weights) for request in requests]


def test_threads_lose_nothing():
    requests, weights = arrivals(4, 1500, chunks=40)
    planner = OnlinePlanner()
    with ThreadPoolExecutor(8) as pool:
        plans = list(
            pool.map(lambda n: planner.place(requests[n : n + 3], weights), range(0, 1500, 3))
        )
    orders = [order for placed in plans for order in placed.orders]
    assert sum(placed.total - sum(placed.reused) for placed in plans) == trie_cost(orders, weights)
    assert planner.tokens == trie_cost(orders, weights)


def test_endless_new_chunks_are_forgotten_and_never_mistaken_for_old_ones():
    planner, known = OnlinePlanner(capacity=5000), []
    for turn in range(500):
        placed = planner.place([range(turn * 1000, (turn + 1) * 1000)])
        assert placed.reused == [0]
        assert planner.place([["kept", "warm"]]).reused == [2 * (turn > 0)]
        known.append(len(planner._names._current) + len(planner._names._last))
    assert max(known[250:]) <= max(known[:250]) < 150_000


def test_without_a_capacity_the_trie_is_still_bounded():
    planner = OnlinePlanner()
    chunks = list(range(1024))
    for turn in range(11):
        rows = [[-1 - 100 * turn - n, *chunks[1:]] for n in range(100)]
        planner.warm(plan(rows, method="input"))
    assert planner.tokens == 2**20


def test_a_refused_window_changes_nothing():
    planner = OnlinePlanner()
    with pytest.raises(InvalidInputError, match="'b' has no weight"):
        planner.place([["a"], ["b"]], {"a": 1})
    assert (planner.tokens, planner.match([["a"]]), planner.place([]).orders) == (0, [0], [])
    with pytest.raises(InvalidInputError, match="capacity"):
        OnlinePlanner(-1)
