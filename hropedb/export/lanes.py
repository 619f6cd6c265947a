"""Which prompt goes to which cache, and when. Nothing here does I/O."""

import heapq
from array import array
from collections.abc import Sequence

from hropedb.export.hits import shared_with_previous


class Lane:
    """One unbroken run of the schedule, sent to one cache.

    At most `width` prompts are in flight, and together no more than `room_tokens`, so that they
    don't evict each other's prefixes. With `leaders_first`, a prompt waits until the one that
    computes its shared prefix has been read, while prompts of other subtrees go past it.
    """

    def __init__(
        self,
        prompts: Sequence["array[int]"],
        *,
        width: int,
        room_tokens: int,
        leaders_first: bool,
    ) -> None:
        self._lengths = [len(ids) for ids in prompts]
        self._width, self._room_tokens = width, room_tokens
        self._in_flight = 0
        self._ready: list[int] = []  # a heap: the earliest in the schedule goes first
        self._followers: dict[int, list[int]] = {}
        for index, leader in enumerate(
            _leaders(prompts) if leaders_first else [None] * len(prompts)
        ):
            (self._ready if leader is None else self._followers.setdefault(leader, [])).append(
                index
            )

    def take(self) -> int | None:
        """The index of a prompt to send now, if there is one."""
        if not self._ready or self._in_flight == self._width:
            return None
        if self._in_flight and self._lengths[self._ready[0]] > self._room_tokens:
            return None
        index = heapq.heappop(self._ready)
        self._in_flight += 1
        self._room_tokens -= self._lengths[index]
        return index

    def was_read(self, index: int) -> None:
        """The engine has computed the prompt, so those that share its prefix may follow."""
        for follower in self._followers.pop(index, ()):
            heapq.heappush(self._ready, follower)

    def finish(self, index: int) -> None:
        self.was_read(index)
        self._in_flight -= 1
        self._room_tokens += self._lengths[index]


def _leaders(prompts: Sequence["array[int]"]) -> list[int | None]:
    """For each prompt, the first of the run before it that has all that it shares."""
    leaders: list[int | None] = []
    path: list[tuple[int, int]] = []  # (the depth from which a prompt computes, that prompt)
    for index, shared in enumerate(shared_with_previous(prompts)):
        while path and path[-1][0] >= shared:
            path.pop()
        leaders.append(path[-1][1] if path else None)
        path.append((shared, index))
    return leaders
