"""The parts that decide without I/O, each against brute force."""

import random
from array import array

import pytest

from hropedb.export.hits import BlockCache, SlotCache, shared_with_previous
from hropedb.export.lanes import Lane
from hropedb.export.prefixes import best_for_blocks, best_for_slots, forks
from tests.engines.workloads import common_length


def random_prompts(rng):
    count = rng.randrange(1, 25)
    return sorted(
        array("I", rng.choices([1, 2], [3, 1], k=rng.randrange(1, 12))) for _ in range(count)
    )


@pytest.mark.parametrize("block", [1, 2, 4])
def test_cache_models_follow_the_hit_rule(block):
    rng = random.Random(block)
    for _ in range(200):
        prompts = random_prompts(rng)
        rng.shuffle(prompts)
        blocks, slot = BlockCache(block, 10_000), SlotCache()
        for i, ids in enumerate(prompts):
            shared = [0, *(common_length(ids, earlier) for earlier in prompts[:i])]
            assert blocks.serve(ids) == min(max(shared), len(ids) - 1) // block * block
            assert slot.serve(ids) == min(shared[-1], len(ids) - 1)


def test_a_full_cache_forgets_the_oldest_prompts_tail_first():
    cache, old, new = BlockCache(1, 6), array("I", [1, 2, 3, 4]), array("I", [5, 6, 7, 8])
    assert [cache.serve(ids) for ids in (old, new, old)] == [0, 0, 2]


def test_with_leaders_first_every_token_is_computed_once():
    """The engine here shares only what it has finished reading, and reads in any order."""
    rng = random.Random(3)
    widest = 0
    for _ in range(300):
        prompts = random_prompts(rng)
        lane = Lane(prompts, width=6, room_tokens=1000, leaders_first=True)
        flying, read, computed = [], [], 0
        while len(read) < len(prompts):
            while (index := lane.take()) is not None:
                flying.append(index)
                computed += len(prompts[index]) - max(
                    [0, *(common_length(prompts[index], r) for r in read)]
                )
            widest = max(widest, len(flying))
            index = flying.pop(rng.randrange(len(flying)))
            read.append(prompts[index])
            lane.finish(index)
        assert computed == len({tuple(ids[: n + 1]) for ids in prompts for n in range(len(ids))})
    assert widest == 6


def test_a_lane_sends_no_more_than_the_cache_holds_but_never_stalls():
    lane = Lane(
        [array("I", [1] * n) for n in (9, 3, 3, 3)], width=9, room_tokens=7, leaders_first=False
    )
    assert [lane.take(), lane.take()] == [0, None]
    lane.finish(0)
    assert [lane.take(), lane.take(), lane.take()] == [1, 2, None]


def test_forks_are_the_common_prefixes_of_all_pairs():
    rng = random.Random(4)
    for _ in range(300):
        prompts = random_prompts(rng)
        pairs = {
            tuple(a[: common_length(a, b)]) for i, a in enumerate(prompts) for b in prompts[:i]
        }
        expected = [
            (
                len(prefix),
                [i for i, ids in enumerate(prompts) if tuple(ids[: len(prefix)]) == prefix],
            )
            for prefix in sorted(pairs - {()})
        ]
        assert [(f.length, list(f.users)) for f in forks(shared_with_previous(prompts))] == expected


@pytest.mark.parametrize("block", [1, 3])
def test_warming_takes_the_blocks_with_most_users(block):
    rng = random.Random(5)
    for _ in range(300):
        prompts, budget = random_prompts(rng), rng.randrange(1, 20)
        users = {}
        for ids in prompts:
            for end in range(block, len(ids) + 1, block):
                users[tuple(ids[:end])] = users.get(tuple(ids[:end]), 0) + 1
        best = sorted((count for count in users.values() if count > 1), reverse=True)
        chosen = best_for_blocks(forks(shared_with_previous(prompts)), budget, block)
        held = {
            tuple(prompts[fork.users.start][:end])
            for fork in chosen
            for end in range(block, fork.length + 1, block)
        }
        assert sorted(map(users.get, held), reverse=True) == best[: budget // block]


def test_each_slot_pays_for_its_whole_prefix():
    prompts = ["headAAAA1", "headAAAA2", "headAAAA3", "headBB1", "headBB2", "other"]
    tree = forks(shared_with_previous(prompts))

    def held(budget, slots):
        return [prompts[f.users.start][: f.length] for f in best_for_slots(tree, budget, slots)]

    assert held(100, 1) == ["headAAAA"]
    assert held(100, 4) == ["headAAAA", "headBB"]
    assert held(13, 4) == ["headAAAA", "headB"]
    assert held(12, 4) == ["headAAAA"]
    assert held(3, 4) == ["hea"]
