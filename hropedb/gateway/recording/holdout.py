"""What optimising saved, by the engine's own counts: optimised conversations against held-out ones.

The measure is computed tokens a request, not the hit rate, which longer prompts would flatter.
Conversations are what is drawn by lot, so they, and not requests, are the interval's samples.
"""

import math
from collections import defaultdict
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


def compare(summaries: Iterable[Summary]) -> Comparison | None:
    """None if no exchange was recorded during a holdout."""
    groups: dict[bool, defaultdict[str, list[Usage]]] = {
        h: defaultdict(list) for h in (False, True)
    }
    has_holdout = counts_hits = False
    for summary in filter(is_computed, summaries):
        facts = summary.facts
        has_holdout |= facts.is_held_out is not None
        if facts.is_held_out is not None and facts.usage:
            groups[facts.is_held_out][summary.doc].append(facts.usage)
            counts_hits |= facts.usage.cached_tokens is not None  # SGLang leaves out a 0
    if not has_holdout:
        return None
    (optimized, one), (held_out, other) = (_measure(list(g.values())) for g in groups.values())
    if not (counts_hits and optimized.requests and held_out.computed_tokens_per_request):
        return Comparison(optimized, held_out, None, None)
    ratio = optimized.computed_tokens_per_request / held_out.computed_tokens_per_request
    if (fewest := min(optimized.conversations, held_out.conversations)) < LEAST_CONVERSATIONS:
        return Comparison(optimized, held_out, 1 - ratio, None)
    spread = math.exp(_student_t(fewest - 1) * math.sqrt(one + other))
    return Comparison(optimized, held_out, 1 - ratio, (1 - ratio * spread, 1 - ratio / spread))


def _measure(conversations: list[list[Usage]]) -> tuple[Group, float]:
    """The group's totals, and the variance of the logarithm of its mean, by the delta method."""
    usages = [usage for conversation in conversations for usage in conversation]
    total = sum(map(_computed, usages))
    mean, count = total / (len(usages) or 1), len(conversations)
    group = Group(
        count,
        len(usages),
        sum(usage.prompt_tokens for usage in usages),
        sum(usage.cached_tokens or 0 for usage in usages),
        sum(usage.written_tokens or 0 for usage in usages),
        mean,
    )
    if count < 2 or not total:
        return group, 0.0
    squares = sum((sum(map(_computed, each)) - mean * len(each)) ** 2 for each in conversations)
    return group, squares / total**2 * count / (count - 1)


def _computed(usage: Usage) -> int:
    return max(usage.prompt_tokens - (usage.cached_tokens or 0), 0)


def _student_t(degrees: int) -> float:
    """The 97.5th percentile, by the Cornish-Fisher series: within 0.3% from four degrees up."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3
