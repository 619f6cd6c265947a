"""What hosted APIs cache and charge for a prompt, as their documentation says.

A hosted cache keeps *entries*: prefixes that end at a mark, are no shorter than a minimum, and
last for a lifetime from their last use. Anthropic caches only at the marks that a request carries.
OpenAI marks every 128th token itself, or from GPT-5.6 the end of the prompt and the caller's marks.
Prices here are ratios to the price of plain input; `prices` has them in money.
"""

import json
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from hropedb.traffic.request import Request, value_at

MARKS_PER_REQUEST = 4
STEP_TOKENS = 128
"""How far apart OpenAI's own marks are."""
CHARACTERS_PER_TOKEN = 4
FIRST_TOKEN_SECONDS = 0.5
"""An entry can be read once its answer has begun. This stands in where a log doesn't say when."""


class Lifetime(NamedTuple):
    seconds: float
    write_price: float


class Rules(NamedTuple):
    """One model's cache. The first of `lifetimes` is the default, and the last the longest."""

    provider: Literal["Anthropic", "OpenAI"]
    marking: Literal["caller", "caller and end", "steps"]
    minimum_tokens: int
    lookback_blocks: int
    read_price: float
    lifetimes: Mapping[str, Lifetime]


_ANTHROPIC = Rules(
    "Anthropic", "caller", 1024, 20, 0.1, {"5m": Lifetime(300, 1.25), "1h": Lifetime(3600, 2)}
)
_OPENAI_STEPS = Rules(
    "OpenAI", "steps", 1024, 1, 0.1, {"in_memory": Lifetime(600, 1), "24h": Lifetime(86400, 1)}
)
# OpenAI gives no price for its 12 hours, so they are taken to cost what Anthropic's hour does.
_OPENAI_MARKS = Rules(
    "OpenAI",
    "caller and end",
    1024,
    80,
    0.1,
    {"30m": Lifetime(1800, 1.25), "12h": Lifetime(43200, 2)},
)
_MODELS = (
    (r"claude-(haiku-4[-.]5|opus-4[-.][56])", _ANTHROPIC._replace(minimum_tokens=4096)),
    (r"claude-(opus-4[-.]7|3.*haiku)", _ANTHROPIC._replace(minimum_tokens=2048)),
    (r"claude-(sonnet|opus)-5[-.]5", _ANTHROPIC._replace(minimum_tokens=512, read_price=0.05)),
    (r"claude-fable-5[-.]1", _ANTHROPIC._replace(minimum_tokens=512, read_price=0.025)),
    (r"claude-(opus|fable)-5", _ANTHROPIC._replace(minimum_tokens=512)),
    (r"claude", _ANTHROPIC),
    (r"(gpt-4o|o1|o3-mini)\b", _OPENAI_STEPS._replace(read_price=0.5)),
    (r"(gpt-4\.1|o3|o4)\b", _OPENAI_STEPS._replace(read_price=0.25)),
    (r"gpt-(5\.[6-9]|[6-9])", _OPENAI_MARKS),
    (r"gpt-5", _OPENAI_STEPS),
)


def rules_for(model: str) -> Rules | None:
    """The rules of a hosted model, named bare or as a router does, or None for any other model."""
    return next((rules for name, rules in _MODELS if re.search(rf"(^|[/.:]){name}", model)), None)


class Stop(NamedTuple):
    """A place in a prompt at which an entry may end.

    `key` stands for the whole prefix, of `tokens`. `lifetime` is None unless it is marked.
    """

    key: Hashable
    tokens: float
    lifetime: str | None = None


class Charge(NamedTuple):
    """What a cache did for a request. `cost` is in tokens of plain input.

    It would have read `expired` tokens if entries lasted for ever, and `early` tokens if they could
    also be read as soon as their request was sent.
    """

    read: float
    written: float
    cost: float
    expired: float
    early: float


class _Entry(NamedTuple):
    readable: float
    used: float
    seconds: float
    ends_prompt: bool


class HostedCache:
    """A provider's cache for one account. It takes requests in order of time, and forgets none.

    Without times, nothing expires. With `lifetime`, every mark asks for that one.

        cache = HostedCache(rules_for("claude-sonnet-4-5"))
        bill = sum(cache.charge(Request(body), time).cost for time, body in log)
    """

    def __init__(self, rules: Rules, lifetime: str | None = None) -> None:
        self.rules = rules
        self._lifetime = lifetime
        self._entries: dict[Hashable, _Entry] = {}

    def charge(
        self, request: Request, time: float | None = None, answered: float | None = None
    ) -> Charge:
        """Serves a request, at four characters a token. Costs one hash of its text."""
        stops = _stops(request, self.rules)
        return self.serve(stops, stops[-1].tokens if stops else 0, time, answered)

    def serve(
        self, stops: Sequence[Stop], tokens: float, time: float | None, answered: float | None
    ) -> Charge:
        """Serves a prompt of `tokens` that has these stops, shortest first."""
        rules, entries = self.rules, self._entries
        marks = [
            at
            for at, stop in enumerate(stops)
            if stop.lifetime and stop.tokens >= rules.minimum_tokens
        ]
        seen = {at for mark in marks for at in range(mark, mark - rules.lookback_blocks, -1)}
        read = expired = early = 0.0
        for at in sorted(seen, reverse=True):
            if at < 0 or (entry := entries.get(stops[at].key)) is None:
                continue
            early = early or stops[at].tokens
            # A prompt that goes on from the whole of another has had its answer.
            continues = entry.ends_prompt and stops[at].tokens < tokens
            if time is not None and time < entry.readable and not continues:
                continue
            expired = expired or stops[at].tokens
            if time is None or time <= entry.used + entry.seconds:
                read = stops[at].tokens
                entries[stops[at].key] = entry._replace(used=entry.used if time is None else time)
                break

        cost, paid = read * rules.read_price, read
        now = math.inf if time is None else time
        ready = -math.inf if time is None else answered or time + FIRST_TOKEN_SECONDS
        for at in marks:
            key, depth, name = stops[at]
            seconds, price = rules.lifetimes[self._lifetime or name or ""]
            entry = entries.get(key)
            if entry is None or now > entry.used + entry.seconds:
                entries[key] = _Entry(ready, now, seconds, at + 1 == len(stops))
            else:
                entries[key] = _Entry(entry.readable, now, max(seconds, entry.seconds), entry[3])
            cost, paid = cost + max(depth - paid, 0) * price, max(depth, paid)
        return Charge(read, paid - read, cost + tokens - paid, expired, early)


def lifetimes_asked(request: Request, rules: Rules) -> dict[int, str]:
    """For each part that ends at a mark, the name of its lifetime. Steps count as one last mark."""
    body = request.body
    asked = value_at(body, ("prompt_cache_options", "ttl")) or body.get("prompt_cache_retention")
    marks = {} if rules.marking == "steps" else {at: m.get("ttl") for at, m in request.marks}
    explicit = value_at(body, ("prompt_cache_options", "mode")) == "explicit"
    if rules.marking == "steps" or (rules.marking == "caller and end" and not explicit):
        marks.setdefault(len(request.parts) - 1, None)
    default = next(iter(rules.lifetimes))
    return {
        at: name if (name := str(marks[at] or asked)) in rules.lifetimes else default
        for at in sorted(marks)[-MARKS_PER_REQUEST:]
    }


def _stops(request: Request, rules: Rules) -> list[Stop]:
    asked, settings, parts = lifetimes_asked(request, rules), request.settings, request.parts
    sections = ("tools", "system", "messages")
    step = STEP_TOKENS * CHARACTERS_PER_TOKEN
    stops: list[Stop] = []
    key = length = 0
    for at, part in enumerate(parts):
        if not at or part.section != parts[at - 1].section:
            passed = sections[: sections.index(part.section) + 1]
            key = hash((key, json.dumps([each for each in settings if each.section in passed])))
        text = part.text
        key = hash((key, part.role, part.turn))
        start = 0
        if rules.marking == "steps":
            for end in range(step - length % step, len(text) + 1, step):
                key, start = hash((key, text[start:end])), end
                stops.append(
                    Stop(key, (length + end) / CHARACTERS_PER_TOKEN, asked[len(parts) - 1])
                )
        key, length = hash((key, text[start:])), length + len(text)
        ends_block = at + 1 == len(parts) or part.block != parts[at + 1].block
        if rules.marking != "steps" and (ends_block or at in asked):
            stops.append(Stop(key, length / CHARACTERS_PER_TOKEN, asked.get(at)))
    if rules.marking == "steps":
        stops.append(Stop(key, length / CHARACTERS_PER_TOKEN))
    return stops
