"""The prefixes that sorted sequences share, and the most valuable of them under a budget."""

from collections.abc import Sequence
from typing import NamedTuple


class Fork(NamedTuple):
    """A prefix after which its users part or end. They stand together in the sorted order."""

    length: int
    users: range


def forks(shared_with_previous: Sequence[int]) -> list[Fork]:
    """Every fork, each before those that extend it."""
    found = []
    open_forks: list[tuple[int, int]] = []  # (length, first user), shortest first
    for position, shared in enumerate([*shared_with_previous[1:], 0], 1):
        first = position - 1
        while open_forks and open_forks[-1][0] > shared:
            length, first = open_forks.pop()
            found.append(Fork(length, range(first, position)))
        if shared > (open_forks[-1][0] if open_forks else 0):
            open_forks.append((shared, first))
    return sorted(found, key=lambda fork: (fork.users.start, fork.length))


def _parents(tree: Sequence[Fork]) -> list[int | None]:
    parents: list[int | None] = []
    path: list[int] = []
    for index, fork in enumerate(tree):
        while path and fork.users.start not in tree[path[-1]].users:
            path.pop()
        parents.append(path[-1] if path else None)
        path.append(index)
    return parents


def best_for_blocks(tree: Sequence[Fork], budget_tokens: int, block_tokens: int) -> list[Fork]:
    """For a cache that holds each prefix once. A token is worth as much as it has users."""
    parents = _parents(tree)
    blocks_left = budget_tokens // block_tokens
    chosen: dict[int | None, Fork] = {}
    for index in sorted(range(len(tree)), key=lambda index: -len(tree[index].users)):
        parent = parents[index]
        start = 0 if parent is None else tree[parent].length // block_tokens
        taken = min(tree[index].length // block_tokens - start, blocks_left)
        if taken:
            blocks_left -= taken
            chosen[index] = Fork((start + taken) * block_tokens, tree[index].users)
            while parent is not None:  # loading a prefix loads those that it extends
                chosen.pop(parent, None)
                parent = parents[parent]
    return sorted(chosen.values(), key=lambda fork: fork.users.start)


def best_for_slots(tree: Sequence[Fork], budget_tokens: int, slots: int) -> list[Fork]:
    """For slots, which hold one prefix each and share nothing, so each costs its whole length."""
    parents = _parents(tree)
    starts = [0 if parent is None else tree[parent].length for parent in parents]
    covered = list(starts)  # how far along each fork's own stretch some slot already reaches
    chosen: list[Fork] = []
    while tree and len(chosen) < slots:
        gains: list[int] = []
        for fork, parent, reached in zip(tree, parents, covered, strict=True):
            new_tokens = max(0, min(fork.length, budget_tokens) - reached)
            gains.append(new_tokens * len(fork.users) + (0 if parent is None else gains[parent]))
        best = gains.index(max(gains))
        if not gains[best]:
            break
        length = min(tree[best].length, budget_tokens)
        chosen.append(Fork(length, tree[best].users))
        budget_tokens -= length
        index: int | None = best
        while index is not None:
            covered[index] = max(covered[index], min(tree[index].length, length))
            index = parents[index]
    return chosen
