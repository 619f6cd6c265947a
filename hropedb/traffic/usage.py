"""The tokens that an engine or a provider counted for a request, in one form for every API."""

from typing import Any, NamedTuple

from hropedb.traffic.request import JsonPath, value_at

_PROMPT = (("prompt_tokens",), ("input_tokens",))
_OUTPUT = (("completion_tokens",), ("output_tokens",))
_CACHED = (
    ("prompt_tokens_details", "cached_tokens"),
    ("input_tokens_details", "cached_tokens"),
    ("cache_read_input_tokens",),
    ("prompt_cache_hit_tokens",),
)
_WRITTEN = (
    ("prompt_tokens_details", "cache_write_tokens"),
    ("input_tokens_details", "cache_write_tokens"),
    ("cache_creation_input_tokens",),
)


class Usage(NamedTuple):
    """`prompt_tokens` counts the whole prompt, cached or not. None stands for "not reported"."""

    prompt_tokens: int
    cached_tokens: int | None = None
    written_tokens: int | None = None
    output_tokens: int | None = None


def usage_of(response: Any) -> Usage | None:
    """The usage in a response of any API, in an event of its stream, or in a bare `usage` object.

    Returns None if it gives no count of the prompt. Never raises.

        usage_of({"input_tokens": 10, "cache_read_input_tokens": 90})      # Usage(100, 90)
    """
    for path in (("usage",), ("response", "usage"), ("message", "usage"), ()):
        usage = value_at(response, path)
        if (prompt := _count(usage, _PROMPT)) is not None:
            break
    else:
        return None
    cached, written = _count(usage, _CACHED), _count(usage, _WRITTEN)
    if "prompt_tokens" not in usage and "input_tokens_details" not in usage:
        prompt += (cached or 0) + (written or 0)  # Anthropic counts only the rest as input
    if cached is None:
        cached = _count(response, (("timings", "cache_n"),))
    return Usage(prompt, cached, written, _count(usage, _OUTPUT))


def _count(holder: Any, paths: tuple[JsonPath, ...]) -> int | None:
    counts = (value_at(holder, path) for path in paths)
    return next((count for count in counts if type(count) is int and 0 <= count < 1 << 48), None)
