"""Which replica holds which prefix, which are busy, and which are down. Runs on the event loop."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

_REST_SECONDS = 5
_OVERLOAD_REQUESTS = 8
_MOST_STEPS = 100_000


class Step(NamedTuple):
    """A tool, message or document of a prompt. `name` stands for it and all that precedes it."""

    name: bytes
    tokens: int
    attracts: bool = True
    """False for what most requests begin with, which would draw them all to one replica."""


@dataclass(eq=False)
class Replica:
    url: str
    capacity_tokens: int
    in_flight: int = 0
    assigned_tokens: int = 0
    down_until: float = 0.0
    _held: OrderedDict[bytes, int] = field(default_factory=OrderedDict)  # least recent first
    _held_tokens: int = 0

    def attraction(self, path: Sequence[Step]) -> int:
        return sum(step.tokens for step in path if step.attracts and step.name in self._held)

    @contextmanager
    def serving(self, path: Sequence[Step]) -> Iterator[None]:
        """Counts the prompt as held from now, so that requests right behind it follow it here."""
        self._hold(path)
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    def _hold(self, path: Sequence[Step]) -> None:
        for step in reversed(path):  # a prompt's tail is forgotten before its head
            if step.name not in self._held:
                self._held[step.name] = step.tokens
                self._held_tokens += step.tokens
                self.assigned_tokens += step.tokens
            self._held.move_to_end(step.name)
        while self._held_tokens > self.capacity_tokens or len(self._held) > _MOST_STEPS:
            self._held_tokens -= self._held.popitem(last=False)[1]

    def failed(self) -> None:
        """It is tried last for a while, and will come back with an empty cache."""
        self.down_until = time.monotonic() + _REST_SECONDS
        self._held.clear()
        self._held_tokens = 0


def preference(replicas: Sequence[Replica], path: Sequence[Step]) -> list[Replica]:
    """The order in which to try replicas: the one with most of the prefix, unless it is swamped."""
    now = time.monotonic()
    lightest = min((r.in_flight for r in replicas if r.down_until <= now), default=0)
    return sorted(
        replicas,
        key=lambda replica: (
            replica.down_until > now,
            replica.in_flight > 2 * lightest + _OVERLOAD_REQUESTS,
            -replica.attraction(path),
            replica.in_flight,
            replica.assigned_tokens,
        ),
    )
