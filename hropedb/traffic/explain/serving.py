"""What a real cache misses beside the ideal one, by a provider's rules or an engine's counts."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from hropedb.errors import InvalidInputError
from hropedb.traffic.billing import STEP_TOKENS, Charge, HostedCache, Rules, Stop, rules_for
from hropedb.traffic.explain.log import Log, Sent
from hropedb.traffic.explain.losses import Losses
from hropedb.traffic.explain.replay import Replay
from hropedb.traffic.explain.report import Bill
from hropedb.traffic.prices import Price, listed_price

_LEAST_TOKENS = 64  # engines cache whole blocks, of up to about this many
_COUNTING_ERROR = 0.1  # between our count of a prefix and the engine's
_LEAST_SHARE = 0.0025  # of the tokens that must be computed in any case


class Terms(NamedTuple):
    """What the user says of prices and caches, which overrides what is listed for a model."""

    input_price: float | None
    cached_price: float | None
    minimum_tokens: int | None
    own_engine: bool

    def check(self) -> None:
        for name, value in zip(self._fields[:3], self, strict=False):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < 1e9):
                raise InvalidInputError(f"{name} must be a number from 0 up, not {value!r:.40}")
        if self.cached_price is not None and self.cached_price > (self.input_price or -1):
            raise InvalidInputError("a cached price needs an input price that is no lower")
        if self.own_engine and self.minimum_tokens is not None:
            raise InvalidInputError("a minimum of tokens is for hosted models, not your own engine")

    def price(self, model: str, rules: Rules | None, tokens: float = 0) -> Price | None:
        if self.input_price is None:
            return listed_price(model, tokens) if rules else None
        usual = self.input_price * rules.read_price if rules else 0
        return Price(self.input_price, usual if self.cached_price is None else self.cached_price)

    def rules(self, model: str) -> Rules | None:
        if self.own_engine or (rules := rules_for(model)) is None:
            return None
        if (price := self.price(model, rules)) and price.input:
            rules = rules._replace(read_price=price.cached / price.input)
        least = rules.minimum_tokens if self.minimum_tokens is None else self.minimum_tokens
        return rules._replace(minimum_tokens=least)


class Serving:
    """`lost` has, for each cause, the tokens that requests could have had cached and did not.

    `worth` has, for each request with a price, the dollars that one more cached token would save.
    """

    def __init__(self, log: Log, losses: Losses, terms: Terms) -> None:
        self._log, self._losses = log, losses
        self.lost: dict[str, dict[int, float]] = defaultdict(dict)
        self.worth: dict[int, float] = {}
        replay = losses.sent.replay
        caches: dict[str, tuple[HostedCache, HostedCache]] = {}
        bills: dict[str, Bill] = {}
        for index, sent in enumerate(log.requests):
            tokens, rules, charge = replay.tokens[index], log.rules[sent.model], None
            price = terms.price(sent.model, rules, tokens)
            paid = 1.0
            if rules and sent.marks is not None:
                *_, longest = rules.lifetimes
                if sent.model not in caches:
                    caches[sent.model] = HostedCache(rules), HostedCache(rules, longest)
                    bills[sent.model] = Bill(sent.model, rules.provider, longest)
                stops = _stops(sent, replay, index)
                charge, longer = (
                    cache.serve(stops, tokens, sent.time, sent.answered)
                    for cache in caches[sent.model]
                )
                bills[sent.model]._add(tokens, charge, longer.cost, price)
                if tokens > charge.read:
                    paid = (charge.cost - charge.read * rules.read_price) / (tokens - charge.read)
            attainable = tokens - losses.fixed.computed[index]
            if price:
                is_cacheable = not rules or attainable >= rules.minimum_tokens
                self.worth[index] = is_cacheable * (paid * price.input - price.cached) / 1e6
            self._name_misses(index, sent, attainable, charge, rules)
        self.bills = sorted(bills.values(), key=lambda bill: -bill.prompt_tokens)
        least = _LEAST_SHARE * sum(losses.fixed.computed)
        self.lost = {
            cause: lost
            for cause, lost in self.lost.items()
            if sum(lost.values()) >= least or (cause == "unmarked" and self._has_no_marks())
        }

    def _has_no_marks(self) -> bool:
        return not any(sent.marks for sent in self._log.requests)

    def _name_misses(
        self, index: int, sent: Sent, attainable: float, charge: Charge | None, rules: Rules | None
    ) -> None:
        replay = self._losses.sent.replay
        ideal = missing = replay.cached[index]
        is_reported = sent.usage is not None and sent.usage.cached_tokens is not None
        tolerance = max(_LEAST_TOKENS, _COUNTING_ERROR * ideal)
        if sent.usage and is_reported:
            share = (sent.usage.cached_tokens or 0) / max(sent.usage.prompt_tokens, 1)
            missing -= share * replay.tokens[index]
            if missing <= tolerance:
                return
        if charge and rules:
            beyond = ideal - max(charge.read, charge.early)
            is_broken = attainable - ideal >= _LEAST_TOKENS
            misses = {
                "expired": charge.expired - charge.read,
                "concurrent": charge.early - max(charge.expired, charge.read),
            }
            if attainable < rules.minimum_tokens:
                misses["below_minimum"] = beyond * (beyond >= STEP_TOKENS)
            elif not sent.marks or (
                rules.marking != "steps" and not is_broken and beyond >= _LEAST_TOKENS
            ):
                misses["unmarked"] = beyond
            unexplained = missing - (ideal - charge.read)
            for cause, tokens in misses.items():
                if (tokens := min(tokens, missing)) > 0:
                    self.lost[cause][index] = tokens
                    missing -= tokens
            missing = unexplained
        if is_reported and missing > tolerance:
            answered = self._log.requests[replay.nearest[index]].answered
            is_early = answered is not None and sent.time is not None and sent.time < answered
            cause = "concurrent" if is_early and not rules else "not_reported"
            self.lost[cause][index] = missing


def _stops(sent: Sent, replay: Replay, index: int) -> list[Stop]:
    """A prefix is named by its length and by the node of the tree within which it ends."""
    if not sent.marks:
        return []
    path = replay.path(index)
    depths = list(map(replay.depths.__getitem__, path))
    if sent.blocks is None:
        (lifetime,) = sent.marks.values()
        return [
            Stop(node, depth // STEP_TOKENS * STEP_TOKENS, lifetime)
            for node, depth in zip(path, depths, strict=True)
        ]
    return [
        Stop(
            (path[bisect_left(depths, tokens, hi=len(path) - 1)], tokens),
            tokens,
            sent.marks.get(at),
        )
        for at, tokens in enumerate(sent.blocks if path else ())
    ]
