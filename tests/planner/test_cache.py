import random
from itertools import combinations_with_replacement, pairwise

import pytest

from hropedb import InvalidInputError, plan
from tests.planner.oracle import BlockCache, random_instance, trie_cost, weigh


def instances(seed, count, **shape):
    rng = random.Random(seed)
    for _ in range(count):
        requests, weights = random_instance(rng, **{"requests": 25, "chunks": 5, **shape})
        yield rng, plan(requests, weights, method=rng.choice(["input", "greedy"])), weights


def test_depth_first_needs_room_for_one_request_whatever_the_layout():
    for _, result, weights in instances(1, 300, lightest=0):
        longest = max(weigh(order, weights) for order in result.orders)
        engine = BlockCache(weights, longest)
        hits = sum(engine.serve(result.orders[index]) for index in result.schedule)
        assert result.total - hits == trie_cost(result.orders, weights)
        assert result.replay(longest).cost == result.total - hits
        assert result.replay(longest, policy="depth-first").cost == result.total - hits


@pytest.mark.parametrize("policy", ["schedule", "arrival", "longest-prefix", "depth-first"])
def test_replay_equals_a_cache_of_single_blocks(policy):
    for rng, result, weights in instances(2, 250):
        capacity, block_size = rng.choice([None, 0, rng.randint(1, 70)]), rng.choice([1, 2, 4, 16])
        window, count = rng.choice([1, 4, 9, 100]), len(result.orders)
        replay = result.replay(capacity, block_size, policy, window)
        engine = BlockCache(weights, capacity, block_size)
        for turn, index in enumerate(replay.schedule):
            if policy != "schedule":
                assert index // window == turn // window
            if policy == "longest-prefix":
                waiting = sorted(replay.schedule[turn : (turn // window + 1) * window])
                assert index == max(waiting, key=lambda r: engine.match(result.orders[r]))
            assert replay.reused[index] == engine.serve(result.orders[index])
        assert sorted(replay.schedule) == list(range(count))
        assert replay.cost + sum(replay.reused) == result.total
        expected = {"schedule": result.schedule, "arrival": list(range(count))}
        assert replay.schedule == expected.get(policy, replay.schedule)


def test_the_split_is_the_most_even_and_loses_a_request_a_cut():
    for rng, result, weights in instances(3, 100, requests=9, chunks=7):

        def work(parts, orders=result.orders, weights=weights):
            return [trie_cost([orders[index] for index in part], weights) for part in parts]

        count, order = rng.randint(1, 4), result.schedule
        parts = result.split(count)
        assert len(parts) == count
        assert [index for part in parts for index in part] == order
        assert max(work(parts)) == min(
            max(work(order[start:stop] for start, stop in pairwise((0, *cuts, len(order)))))
            for cuts in combinations_with_replacement(range(len(order) + 1), count - 1)
        )
        longest = max(weigh(chunks, weights) for chunks in result.orders)
        assert sum(work(parts)) <= result.cost + (count - 1) * longest


def test_bad_settings():
    result = plan([["a"]])
    for name, value in [("capacity", -1), ("block_size", 0), ("policy", "fifo"), ("window", 0)]:
        with pytest.raises(InvalidInputError, match=name):
            result.replay(**{name: value})
    with pytest.raises(InvalidInputError, match="replicas"):
        result.split(0)
