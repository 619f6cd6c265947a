"""What `explain` returns. Its fields are those of `hropedb explain --json`."""

from dataclasses import InitVar, asdict, dataclass
from typing import Any, Literal, Protocol

from hropedb.traffic.billing import Charge
from hropedb.traffic.prices import Price


@dataclass
class Excerpt:
    """A request's `text` around a break, which lies before the character `at` of that text.

    `request` counts from 0 in order of time. The break is at `offset` within the place `where`.
    """

    request: int
    origin: str
    time: float | None
    where: str
    offset: int
    text: str
    at: int


@dataclass
class Example:
    """Two real requests, at the character where they part."""

    earlier: Excerpt
    later: Excerpt


@dataclass
class Cause:
    """One reason for misses. `cost` is in US dollars, or None if no price is known.

    `behind` names the causes that break the same prompts sooner: fix those too, or gain little.
    """

    cause: str
    tokens_lost: int
    requests: int
    where: str
    example: Example
    fix: str
    cost: float | None
    behind: list[str]


@dataclass
class Bill:
    """One hosted model's input, under its provider's rules. Costs are in US dollars, or None."""

    model: str
    provider: str
    longer_lifetime: str
    longer_lifetime_pays: bool = False
    prompt_tokens: int = 0
    read_tokens: int = 0
    written_tokens: int = 0
    cost: float | None = None
    cost_without_cache: float | None = None
    cost_with_longer_lifetime: float | None = None

    def __post_init__(self) -> None:
        self._saved_by_lifetime = 0.0

    def _add(self, tokens: float, charge: Charge, longer: float, price: Price | None) -> None:
        self.prompt_tokens += round(tokens)
        self.read_tokens += round(charge.read)
        self.written_tokens += round(charge.written)
        self._saved_by_lifetime += charge.cost - longer
        self.longer_lifetime_pays = self._saved_by_lifetime >= 1
        if price:
            each = price.input / 1e6
            self.cost = (self.cost or 0) + charge.cost * each
            self.cost_without_cache = (self.cost_without_cache or 0) + tokens * each
            self.cost_with_longer_lifetime = (self.cost_with_longer_lifetime or 0) + longer * each


@dataclass
class CacheSize:
    """What an LRU cache of `capacity_tokens` gives the requests as sent, and after the fixes."""

    capacity_tokens: int
    cached_tokens: int
    attainable_cached_tokens: int


@dataclass
class RequestReport:
    """One request. `cause` is its costliest, and `nearest` is the earlier request that shares the
    longest prefix with it. Either may be None."""

    origin: str
    time: float | None
    prompt_tokens: int
    cached_tokens: int
    attainable_cached_tokens: int
    cause: str | None
    nearest: int | None


class _Details(Protocol):
    def request(self, index: int) -> RequestReport: ...

    def example(self, index: int) -> Example | None: ...


@dataclass
class Report:
    """Why a log's requests miss the prefix cache. docs/reference/explain.md has each field."""

    requests: int
    prompt_tokens: int
    cached_tokens: int
    attainable_cached_tokens: int
    reported_cached_tokens: int | None
    reported_prompt_tokens: int | None
    share_of_attainable: float
    tokens: Literal["estimated", "counted", "given"]
    tokenizer: str | None
    causes: list[Cause]
    bills: list[Bill]
    cache_sizes: list[CacheSize]
    skipped: int
    notes: list[str]
    details: InitVar[_Details]

    def __post_init__(self, details: _Details) -> None:
        self._details = details

    def request(self, index: int) -> RequestReport:
        """The request at `index`, counted from 0 in order of time. Raises `IndexError`."""
        return self._details.request(range(self.requests)[index])

    def example(self, index: int) -> Example | None:
        """Where that request parts from an earlier one: for its cause, if it has one."""
        return self._details.example(range(self.requests)[index])

    def to_json(self) -> dict[str, Any]:
        """The fields, as plain values."""
        return asdict(self)
