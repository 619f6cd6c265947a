"""What optimising saved, by the engine's own counts: optimised conversations against held-out ones.

The measure is computed tokens a request, not the hit rate, which longer prompts would flatter.
Conversations are what is drawn by lot, so they, and not requests, are the interval's samples.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from hropedb.gateway.recording.exchange import Summary
from hropedb.gateway.recording.reading import is_computed
from hropedb.traffic.request import Json
from hropedb.traffic.usage import Usage

LEAST_CONVERSATIONS = 5
"""In each group, for an interval."""


class Group(NamedTuple):
    conversations: int
    requests: int
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    computed_tokens_per_request: float


class Comparison(NamedTuple):
    """`saving` is a share of the computed tokens, and `interval` its 95% confidence interval."""

    optimized: Group
    held_out: Group
    saving: float | None
    interval: tuple[float, float] | None

    def as_json(self) -> Json:
        groups = {"optimized": self.optimized._asdict(), "held_out": self.held_out._asdict()}
        return self._asdict() | groups


class _Arm:
    def __init__(self) -> None:
        self.requests, self.computed = Counter[str](), Counter[str]()  # by conversation
        self.prompt_tokens = self.cached_tokens = self.written_tokens = 0

    def add(self, conversation: str, usage: Usage) -> None:
        self.requests[conversation] += 1
        self.computed[conversation] += max(usage.prompt_tokens - (usage.cached_tokens or 0), 0)
        self.prompt_tokens += usage.prompt_tokens
        self.cached_tokens += usage.cached_tokens or 0
        self.written_tokens += usage.written_tokens or 0

    def measure(self) -> tuple[Group, float]:
        """Its totals, and the variance of the logarithm of its mean, by the delta method."""
        total, requests, count = self.computed.total(), self.requests.total(), len(self.requests)
        mean = total / (requests or 1)
        tokens = self.prompt_tokens, self.cached_tokens, self.written_tokens
        group = Group(count, requests, *tokens, mean)
        if count < 2 or not total:
            return group, 0.0
        squares = sum((self.computed[name] - mean * n) ** 2 for name, n in self.requests.items())
        return group, squares / total**2 * count / (count - 1)


class Holdout:
    """Takes exchanges one at a time, in any order."""

    def __init__(self) -> None:
        self._arms = _Arm(), _Arm()
        self._has_holdout = self._counts_hits = False

    def add(self, summary: Summary) -> None:
        facts = summary.facts
        if facts.is_held_out is not None and is_computed(summary):
            self._has_holdout = True
            if facts.usage:
                self._arms[facts.is_held_out].add(summary.doc, facts.usage)
                self._counts_hits |= facts.usage.cached_tokens is not None  # SGLang leaves out a 0

    def compare(self) -> Comparison | None:
        """None if no exchange was recorded during a holdout."""
        return _compared(*self._arms, self._counts_hits) if self._has_holdout else None


def compare(summaries: Iterable[Summary]) -> Comparison | None:
    holdout = Holdout()
    for summary in summaries:
        holdout.add(summary)
    return holdout.compare()


def _compared(changed: _Arm, held: _Arm, counts_hits: bool) -> Comparison:
    (optimized, one), (held_out, other) = changed.measure(), held.measure()
    if not (counts_hits and optimized.requests and held_out.computed_tokens_per_request):
        return Comparison(optimized, held_out, None, None)
    ratio = optimized.computed_tokens_per_request / held_out.computed_tokens_per_request
    if (fewest := min(optimized.conversations, held_out.conversations)) < LEAST_CONVERSATIONS:
        return Comparison(optimized, held_out, 1 - ratio, None)
    spread = math.exp(_student_t(fewest - 1) * math.sqrt(one + other))
    return Comparison(optimized, held_out, 1 - ratio, (1 - ratio * spread, 1 - ratio / spread))


def _student_t(degrees: int) -> float:
    """The 97.5th percentile, by the Cornish-Fisher series: within 0.3% from four degrees up."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3
