"""Which replica holds which prefix, and which to try first. Runs on the event loop."""

import logging
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Literal, NamedTuple

from hropedb.engines.address import EngineAddress
from hropedb.engines.health import Health
from hropedb.gateway import metrics
from hropedb.traffic.request import Request

_log = logging.getLogger(__name__)

Ending = Literal["served", "refused", "error", "failed", "abandoned"]
"""`error` may be the request's fault, and `failed` is the replica's. A caller `abandoned` it."""

_OVERLOAD_REQUESTS = 8
_HELD_STEPS = 100_000
_STEPS_PER_PROMPT = 2048  # routing runs on the event loop, so it looks at no more of a prompt
_FIRST_STEP_CHARACTERS = 128
_CHARACTERS_PER_TOKEN = 4


class Step(NamedTuple):
    """A stretch of a prompt. `name` is a hash of it and of all that precedes it."""

    name: int
    tokens: int
    attracts: bool = True
    """False for what most requests begin with, which would draw them all to one replica."""


def prompt_steps(request: Request, tenant: str, attracting: Sequence[str]) -> list[Step]:
    """The prompt as a path. Only the sections in `attracting` draw a request to a replica.

    A long part is cut into steps that double in length, so that a shared beginning counts too.
    """

    def steps() -> Iterator[Step]:
        name = hash((tenant, request.api, request.model, str(request.body.get("cache_salt"))))
        for part in request.parts:
            text, start, stop = part.text, 0, _FIRST_STEP_CHARACTERS
            while stretch := text[start:stop]:
                name = hash((name, part.role, stretch))
                tokens = -(-len(stretch) // _CHARACTERS_PER_TOKEN)
                yield Step(name, tokens, part.section in attracting)
                start, stop = stop, 2 * stop

    return list(islice(steps(), _STEPS_PER_PROMPT))


class Replica:
    """One engine behind the gateway: its load, its health, and what its cache is taken to hold."""

    def __init__(self, url: str, capacity_tokens: int) -> None:
        self.address = EngineAddress(url)
        self.url = self.address.url
        self.health = Health()
        self.in_flight = self.assigned_tokens = 0
        self.takes_salt: dict[str, bool] = {}
        """By route, once an answer has shown it. Hosted APIs refuse `cache_salt`."""
        self._capacity_tokens = capacity_tokens
        self._held: OrderedDict[int, int] = OrderedDict()  # least recent first
        self._held_tokens = 0

    @property
    def load(self) -> int:
        return self.health.load(self.in_flight)

    def attraction(self, path: Sequence[Step]) -> int:
        return sum(step.tokens for step in path if step.attracts and step.name in self._held)

    @contextmanager
    def serving(self, path: Sequence[Step]) -> Iterator[list[Step]]:
        """Counts the prompt as held from now, so that requests right behind it follow it here.

        Yields the steps that are new to it, to `forget` if it does not serve the request.
        """
        new = [step for step in path if step.name not in self._held]
        self.assigned_tokens += sum(step.tokens for step in new)
        for step in reversed(path):  # a prompt's tail is forgotten before its head
            self._held_tokens += step.tokens - self._held.pop(step.name, 0)
            self._held[step.name] = step.tokens
        while self._held_tokens > self._capacity_tokens or len(self._held) > _HELD_STEPS:
            self._held_tokens -= self._held.popitem(last=False)[1]
        self.in_flight += 1
        try:
            yield new
        finally:
            self.in_flight -= 1

    def forget(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._held_tokens -= self._held.pop(step.name, 0)

    def note_salt(self, route: str, is_taken: bool) -> None:
        if not self.takes_salt.setdefault(route, is_taken):
            _log.warning("engine_takes_no_salt", extra={"fields": {"engine": self.url}})

    def judge(self, ending: Ending) -> None:
        """Updates its health by how a request ended. One that fails will lose its cache."""
        if ending == "served":
            self.health.succeeded()
        elif ending == "refused":
            self.health.refused()
        elif ending == "failed":
            self.health.failed()
            self._held.clear()
            self._held_tokens = 0
        else:
            self.health.doubted()
        metrics.HEALTHY.labels(self.url).set(self.health.is_healthy)


def preference(replicas: Sequence[Replica], path: Sequence[Step]) -> list[Replica]:
    """The order in which to try replicas: the one with most of the prefix, unless it is swamped."""
    passed_over = {r for r in replicas if r.health.is_passed_over(r.in_flight)}
    lightest = min((r.load for r in replicas if r not in passed_over), default=0)
    return sorted(
        replicas,
        key=lambda replica: (
            replica in passed_over,
            replica.load > 2 * lightest + _OVERLOAD_REQUESTS,
            -replica.attraction(path),
            replica.load,
            replica.assigned_tokens,
        ),
    )
