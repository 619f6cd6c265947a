"""Slow, plain versions of what the planner computes, and the instances that tests share."""

import json
from collections import OrderedDict
from functools import cache
from itertools import combinations, permutations, product

from tests import needs


def prefixes(orders):
    return {tuple(order[: end + 1]) for order in orders for end in range(len(order))}


def weigh(chunks, weights=None):
    return sum(1 if weights is None else weights[chunk] for chunk in chunks)


def trie_cost(orders, weights=None):
    return weigh((prefix[-1] for prefix in prefixes(orders)), weights)


def check(plan, requests, weights=None):
    """Asserts what holds of every plan, and returns its cost."""
    assert [sorted(order) for order in plan.orders] == [sorted(set(r)) for r in requests]
    assert sorted(plan.schedule) == list(range(len(requests)))
    assert plan.cost == trie_cost(plan.orders, weights)
    return plan.cost


def brute_force(requests, weights=None):
    return min(trie_cost(orders, weights) for orders in product(*map(permutations, requests)))


def best_global_order(requests):
    chunks = set().union(*requests)
    return min(
        trie_cost([[chunk for chunk in order if chunk in request] for request in requests])
        for order in permutations(chunks)
    )


def tree_bound(requests, weights):
    """Total weight less a maximum spanning tree of the overlaps, by Kruskal's algorithm."""
    edges = [
        (weigh(set(requests[a]) & set(requests[b]), weights), a, b)
        for a, b in combinations(range(len(requests)), 2)
    ]
    part = list(range(len(requests)))
    bound = sum(weigh(request, weights) for request in requests)
    for overlap, a, b in sorted(edges, reverse=True):
        if part[a] != part[b]:
            part = [part[a] if label == part[b] else label for label in part]
            bound -= overlap
    return bound


class BlockCache:
    """An engine's cache, with an entry for each whole block, named by the chunks up to its end."""

    def __init__(self, weights, capacity, block_size=1):
        self.weights, self.block_size, self.blocks = weights, block_size, OrderedDict()
        self.room = float("inf") if capacity is None else capacity // block_size

    def keys(self, order):
        owners = [
            tuple(order[: at + 1]) for at, c in enumerate(order) for _ in range(self.weights[c])
        ]
        return list(enumerate(owners[self.block_size - 1 :: self.block_size]))

    def match(self, order):
        return self.block_size * sum(key in self.blocks for key in self.keys(order))

    def serve(self, order):
        hit = self.match(order)
        for key in reversed(self.keys(order)):
            self.blocks[key] = None
            self.blocks.move_to_end(key)
        while len(self.blocks) > self.room:
            self.blocks.popitem(last=False)
        return hit


def random_instance(rng, requests=8, chunks=8, size=5, lightest=1, heaviest=9):
    universe = range(rng.randint(1, chunks))
    rows = [
        rng.sample(universe, rng.randint(0, min(size, len(universe))))
        for _ in range(rng.randint(1, requests))
    ]
    return rows, {chunk: rng.randint(lightest, heaviest) for chunk in universe}


def leave_one_out(n):
    return [[chunk for chunk in range(n) if chunk != left] for left in range(n)]


def spelled(text):
    return [list(request) for request in text.split()]


@cache
def trace(name, k=8):
    def records(file):
        return map(json.loads, needs.data(f"retrieval/{name}/{file}").read_bytes().splitlines())

    requests = [record["chunks"][:k] for record in records("requests.jsonl")]
    return requests, {record["id"]: record["tokens"] for record in records("chunks.jsonl")}
