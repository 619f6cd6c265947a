"""CPU time of two ways to do the same work, in short rounds that alternate."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Contestant(NamedTuple):
    action: Callable[[int], Any]
    """Is given the number of the call, and returns what it read."""
    servers: Callable[[], Iterable[int]] = tuple
    """The ids of the other processes whose CPU time counts."""


def server_seconds(contestant: Contestant) -> float:
    """The CPU time of its other processes, in all their threads. It needs Linux."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in contestant.servers())


def _finish_packing() -> None:
    """hropedb packs in the background, which must count as its own time, and not the peer's."""
    for thread in threading.enumerate():
        if thread.name == "hropedb packer":
            thread.join()


def cpu_race(ours: Contestant, theirs: Contestant, calls: int, rounds: int = 15) -> list[float]:
    """The mean CPU seconds of a call, for each. Their answers must be equal.

    A mean counts work that is done only now and then, such as packing and checkpoints. Servers are
    timed throughout, for what they do between requests. The first round only warms the caches.
    """
    both, taken = (ours, theirs), [0.0, 0.0]
    for number in range(rounds + 1):
        if number == 1:
            taken = [-server_seconds(each) for each in both]
        answers = []
        for side, (action, _) in enumerate(both):
            start = time.process_time()
            for call in range(number * calls, (number + 1) * calls):
                answer = action(call)
            _finish_packing()
            taken[side] += time.process_time() - start
            answers.append(answer)
        assert answers[0] == answers[1], "the two disagree"
    totals = (own + server_seconds(each) for own, each in zip(taken, both, strict=True))
    return [total / (calls * rounds) for total in totals]
