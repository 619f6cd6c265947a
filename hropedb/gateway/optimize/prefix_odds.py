"""Which prefixes a hosted cache holds, which have been sent lately, and how often those recur.

Writing a prefix costs more than sending it plain, so a mark is a bet that it comes again in time.
Every possible bet is scored, placed or not, and a kind of bet is placed only while it has paid.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hropedb.traffic.billing import Lifetime

KEY_BYTES = 8

_PREFIXES = 200_000  # in each of two generations
_DECAY = 0.98  # of the score, with each bet of its kind
_MARGIN = 1.5  # what a kind of bet must have won, over what it would have cost
_TRUSTED_BETS = 3  # on frequent prefixes, before any has been scored
_FREQUENT_REQUESTS = 16  # a prefix is frequent if it came twice, last within so many requests


class Sighting(NamedTuple):
    """What one request showed. `prefixes` are the keys of all of its own, one after another."""

    time: float
    lifetime_seconds: float
    prefixes: bytes
    entries: Sequence[Sequence[Any]]
    """For each that it wrote or read: its key, the keys of the cuts up to it, and `is_marked`."""
    bets: Sequence[Sequence[Any]]
    """For each that it might have written: its key, the kind of bet, and the tokens staked."""


@dataclass(slots=True)
class Prefix:
    seen_until: float = 0.0
    times_seen: int = 0
    last_request: int = 0
    cached_until: float = 0.0
    cuts: Sequence[bytes] = ()
    is_marked: bool = True
    """False for an entry that the provider made by itself, at the end of a prompt."""
    bet: tuple[str, float] | None = None


@dataclass(slots=True)
class _Score:
    bets: int = 0
    staked: float = 0.0
    won: float = 0.0


class PrefixOdds:
    def __init__(self) -> None:
        self._prefixes: dict[bytes, Prefix] = {}
        self._older: dict[bytes, Prefix] = {}
        self._scores: dict[str, _Score] = {}
        self._requests = 0
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Prefix | None:
        return self._prefixes.get(key) or self._older.get(key)

    def pays(self, kind: str, again: Prefix | None, read_price: float, lifetime: Lifetime) -> bool:
        """Whether to place a bet. `again` is its prefix, if that has come twice already."""
        score = self._scores.get(kind, _Score())
        is_frequent = again and self._requests - again.last_request < _FREQUENT_REQUESTS
        if is_frequent and score.bets < _TRUSTED_BETS:
            return True
        return score.won * (1 - read_price) > _MARGIN * score.staked * (lifetime.write_price - 1)

    def settle(self, prefixes: Sequence[Prefix | None], now: float) -> None:
        """Scores the bets on a request's prefixes as won."""
        with self._lock:
            for prefix in prefixes:
                if prefix and prefix.bet:
                    (kind, tokens), prefix.bet = prefix.bet, None
                    if now <= prefix.seen_until and (score := self._scores.get(kind)):
                        score.won += tokens

    def learn(self, sighting: Sighting) -> None:
        now, seconds, joined, entries, bets = sighting
        keys = [joined[at : at + KEY_BYTES] for at in range(0, len(joined), KEY_BYTES)]
        found = list(map(self.get, keys))
        self.settle(found, now)
        with self._lock:
            if len(self._prefixes) > _PREFIXES:
                self._older, self._prefixes = self._prefixes, {}
            if len(self._scores) > _PREFIXES:
                self._scores = {}
            prefixes = self._prefixes
            self._requests += 1
            for key, prefix in zip(keys, found, strict=True):
                prefix = prefixes[key] = prefix or Prefix()
                prefix.times_seen = prefix.times_seen + 1 if now <= prefix.seen_until else 1
                prefix.seen_until, prefix.last_request = now + seconds, self._requests
            for key, cuts, is_marked in entries:
                prefix = prefixes[key]
                prefix.cached_until, prefix.cuts, prefix.is_marked = now + seconds, cuts, is_marked
            for key, kind, tokens in bets:
                prefixes[key].bet = kind, tokens
                score = self._scores.setdefault(kind, _Score())
                score.bets += 1
                score.staked, score.won = score.staked * _DECAY + tokens, score.won * _DECAY
