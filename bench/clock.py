"""CPU time of two ways to do the same work, in short rounds that alternate."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Contestant(NamedTuple):
    action: Callable[[int], Any]
    """Is given the number of the call, and returns what it read."""
    servers: Callable[[], Iterable[int]] = tuple
    """The ids of the other processes whose CPU time counts."""


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of this process and of those, in all their threads. Other processes need Linux."""
    return time.process_time() + sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def cpu_race(ours: Contestant, theirs: Contestant, calls: int, rounds: int = 15) -> list[float]:
    """The mean CPU seconds of a call, for each. Their answers must be equal.

    A mean counts work that is done only now and then, such as packing and checkpoints. The first
    round warms the caches, and does not count.
    """
    taken: list[list[float]] = [[], []]
    for number in range(rounds + 1):
        answers = []
        for times, (action, servers) in zip(taken, (ours, theirs), strict=True):
            pids = list(servers())
            start = cpu_seconds(pids)
            for call in range(number * calls, (number + 1) * calls):
                answer = action(call)
            times.append((cpu_seconds(pids) - start) / calls)
            answers.append(answer)
        assert answers[0] == answers[1], "the two disagree"
    return [statistics.mean(times[1:]) for times in taken]
