"""What an ideal prefix cache gives each prompt: its longest common prefix with an earlier one.

Sorted, a prompt stands beside those that share most with it. So one sort and one comparison of
each pair of neighbours replay a whole log, and also give its tree of prefixes.
"""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

from hropedb.planner import cache
from hropedb.planner.problem import Problem
from hropedb.traffic.explain.pieces import Pieces, Prompt, tokens_of


class Replay:
    """For each prompt, in order: its `tokens`, those `cached`, and the `nearest` earlier prompt,
    which is -1 where there is none."""

    def __init__(self, prompts: Sequence[Prompt], pieces: Pieces) -> None:
        self.prompts = prompts
        self._order = array("i", sorted(range(len(prompts)), key=prompts.__getitem__))
        ordered = list(map(prompts.__getitem__, self._order))
        self._shared = array("d", map(pieces.shared_tokens, [(), *ordered], ordered))
        self.tokens = array("d", map(tokens_of, prompts))
        self.cached = cached = array("d", [0]) * len(prompts)
        self.nearest = nearest = array("i", [-1]) * len(prompts)

        rising: list[tuple[int, float]] = []  # each with what it shares with the one below
        for index, shared in zip(self._order, self._shared, strict=True):
            while rising and rising[-1][0] > index:
                later, below = rising.pop()
                if shared > below or nearest[later] < 0:
                    cached[later], nearest[later] = shared, index
                shared = min(shared, below)
            if rising:
                cached[index], nearest[index] = shared, rising[-1][0]
            rising.append((index, shared if rising else 0))

    def path(self, index: int) -> list[int]:
        """The nodes of the tree from the root's child down to a prompt's end."""
        parents, _, leaves = self._tree
        nodes, node = [], leaves[index]
        while node:
            nodes.append(node)
            node = parents[node]
        return nodes[::-1]

    @property
    def depths(self) -> list[float]:
        """The tokens up to each node's end."""
        return self._tree[1]

    def cached_by_capacity(self, capacities: Sequence[int]) -> Iterator[int]:
        """The cached tokens of the whole log under the planner's model of an LRU cache."""
        parents, depths, _ = self._tree
        weights = array(
            "I", (round(d) - round(depths[p]) for d, p in zip(depths, parents, strict=True))
        )
        starts, nodes = array("I", [0]), array("I")
        for index in range(len(self.prompts)):
            nodes.extend(self.path(index))
            starts.append(len(nodes))
        paths = Problem(range(len(depths)), weights, starts, nodes)
        for capacity in capacities:
            yield sum(cache.replay(paths, array("I"), capacity, 1, "arrival", None).reused)

    @cached_property
    def _tree(self) -> tuple[list[int], list[float], list[int]]:
        """Each node's parent and depth, and each prompt's last node. Node 0 is the root."""
        parents, depths, leaves = [0], [0.0], [0] * len(self.prompts)

        def grow(parent: int, depth: float) -> int:
            parents.append(parent)
            depths.append(depth)
            return len(depths) - 1

        node = 0
        for index, shared in zip(self._order, self._shared, strict=True):
            child = 0
            while depths[node] > shared:
                child, node = node, parents[node]
            if child and depths[node] < shared:
                node = parents[child] = grow(node, shared)
            if self.tokens[index] > depths[node]:
                node = grow(node, self.tokens[index])
            leaves[index] = node
        return parents, depths, leaves
