"""What a model's input costs, from the genai-prices package. Nothing is fetched."""

import re
from functools import lru_cache
from typing import NamedTuple

_TIER_TOKENS = 8000  # prices step up with a prompt's length, at multiples of this


class Price(NamedTuple):
    """US dollars for a million tokens of plain input, and for a million read from the cache."""

    input: float
    cached: float


def listed_price(model: str, prompt_tokens: float = 0) -> Price | None:
    """The list price for a prompt of that length, or None if the model is not listed."""
    return _listed(model, int(prompt_tokens) // _TIER_TOKENS * _TIER_TOKENS + 1)


@lru_cache(maxsize=4096)
def _listed(model: str, tokens: int) -> Price | None:
    from genai_prices import Usage, calc_price

    bare = re.sub(r"^.*(/|anthropic\.)|(-v\d:\d|@\d+)$", "", model)  # as routers and clouds name it
    try:
        plain, cached = (
            calc_price(Usage(input_tokens=tokens, cache_read_tokens=read), bare).input_price
            for read in (0, tokens)
        )
    except LookupError:
        return None
    return Price(float(plain) * 1e6 / tokens, float(cached) * 1e6 / tokens)
