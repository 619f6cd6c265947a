"""Running totals of recorded traffic, brought up to date a little with each page that is asked for.

Counting 100,000 exchanges takes seconds, so a page adds what it can in a moment, newest first, and
shows the totals so far.
"""

import threading
import time
from collections import Counter, defaultdict
from typing import Literal

from hropedb.gateway.recording.exchange import Facts, Summary
from hropedb.gateway.recording.holdout import Holdout
from hropedb.gateway.recording.reading import Recordings, is_computed
from hropedb.traffic.billing import rules_for
from hropedb.traffic.prices import listed_price

Period = Literal["hour", "day", "week", "month"]

_MINUTE_US = 60_000_000
STEPS: dict[Period, tuple[int, int]] = {
    "hour": (2 * _MINUTE_US, 30),
    "day": (60 * _MINUTE_US, 24),
    "week": (360 * _MINUTE_US, 28),
    "month": (1440 * _MINUTE_US, 30),
}
"""The length of each of a period's steps, and how many it has."""

_PAGE_ITEMS, _WORK_SECONDS = 500, 0.06
_LATE_US = 5_000_000  # servers that share a store commit a little out of order
_LIFE_SECONDS = 900  # after which what has been erased or has expired is counted no more


def input_cost(facts: Facts) -> float | None:
    """In US dollars at list prices, by the provider's counts. None if the model has no price."""
    usage, rules = facts.usage, rules_for(facts.model)
    if not (usage and rules and (price := listed_price(facts.model, usage.prompt_tokens))):
        return None
    cached, written = usage.cached_tokens or 0, usage.written_tokens or 0
    surcharge = next(iter(rules.lifetimes.values())).write_price - 1
    plain = usage.prompt_tokens - cached + written * surcharge
    return (plain * price.input + cached * price.cached) / 1e6


class Tally:
    """Of the period that ends with the `newest` exchange, and of all that is recorded after it."""

    def __init__(self, prefix: str, period: Period, newest: Summary) -> None:
        self._prefix, (self.step_us, count) = prefix, STEPS[period]
        self.first_step = newest.facts.time_us // self.step_us - count + 1
        self.steps = defaultdict[int, Counter[str]](Counter)
        self.holdout, self.lock = Holdout(), threading.Lock()
        self.is_whole = False
        self.stale_at = time.monotonic() + _LIFE_SECONDS
        self._cursor: str | None = None
        self._since_us, self._newest_us = self.first_step * self.step_us, 0
        self._recent: set[str] = set()

    def advance(self, recordings: Recordings) -> None:
        """Goes on with one pass, back in time to where the pass before began."""
        deadline = time.monotonic() + _WORK_SECONDS
        while True:
            items, self._cursor = recordings.page(
                self._prefix, None, None, self._cursor, _PAGE_ITEMS
            )
            wanted = [summary for summary in items if summary.recorded_us >= self._since_us]
            for summary in wanted:
                self._add(summary)
            if self._cursor is None or len(wanted) < len(items):
                self._cursor, self._since_us = None, max(self._newest_us - _LATE_US, self._since_us)
            self.is_whole = self._cursor is None
            if self.is_whole or time.monotonic() > deadline:
                return

    def _add(self, summary: Summary) -> None:
        facts, step = summary.facts, summary.facts.time_us // self.step_us
        if summary.id in self._recent or step < self.first_step:
            return
        self._newest_us = max(self._newest_us, summary.recorded_us)
        if summary.recorded_us >= self._newest_us - _LATE_US:
            self._recent.add(summary.id)
        counts = self.steps[step]
        counts["requests"] += 1
        counts["failed"] += facts.status != 200
        if facts.usage and is_computed(summary):
            self.holdout.add(summary)
            arm = "held out" if facts.is_held_out else "rest"
            counts[f"{arm} prompt"] += facts.usage.prompt_tokens
            counts[f"{arm} cached"] += facts.usage.cached_tokens or 0
            counts["nanodollars"] += round(1e9 * (input_cost(facts) or 0))
