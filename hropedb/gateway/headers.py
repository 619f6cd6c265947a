"""Which headers cross the gateway. Each way has a list, and all that is not on it stays behind."""

import re
from collections.abc import Mapping

from hropedb.engines.connection import key_headers

RESULT = "x-hropedb-result"
"""Says what was done to the request."""

PROVIDER_KEYS = ("authorization", "x-api-key", "api-key")
_CREDENTIALS = (*PROVIDER_KEYS, "x-hropedb-token", "proxy-authorization", "cookie")

_PROTOCOL = re.compile(r"anthropic-(?:version|beta)|openai-beta|trace(?:parent|state)")
# These choose or describe the caller's own account and client, so they go only with its own key.
_ACCOUNT = re.compile(
    r"(?:anthropic|openai|chatgpt|x-(?:stainless|claude-code|codex|openai))-.+|user-agent|x-app"
    r"|originator|idempotency-key|x-client-request-id|(?:x-)?(?:session|conversation)[-_]id"
)
_ANSWER = re.compile(
    r"content-type|retry-after(?:-ms)?|x-should-retry|(?:x-)?request-id"
    r"|(?:x|anthropic)-ratelimit-.+|openai-(?:model|version|processing-ms)"
)
# Without these, nginx and its like hold a stream back until their buffer is full.
_UNBUFFERED = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


def without_credentials(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _CREDENTIALS}


def has_provider_key(headers: Mapping[str, str]) -> bool:
    return any(map(headers.get, PROVIDER_KEYS))


def is_anthropic(route: str, headers: Mapping[str, str]) -> bool:
    """Whether the caller speaks Anthropic's API. Both have `/models`, where a header tells."""
    return route.startswith("/messages") or "anthropic-version" in headers


def for_engine(
    route: str, given: Mapping[str, str], operator_key: str | None, forwards_key: bool
) -> dict[str, str]:
    """The headers to send: with the caller's own key if `forwards_key`, or else the operator's."""
    sent = {name: value for name, value in given.items() if _PROTOCOL.fullmatch(name)}
    if forwards_key:
        return sent | {
            name: value
            for name, value in given.items()
            if name in PROVIDER_KEYS or _ACCOUNT.fullmatch(name)
        }
    if operator_key and is_anthropic(route, given):
        sent["x-api-key"] = operator_key.strip()  # vLLM and SGLang read only the bearer token
    return sent | key_headers(operator_key)


def for_caller(answered: Mapping[str, str], forwards_key: bool) -> dict[str, str]:
    """The headers of an engine's answer that the caller gets."""
    kept = {
        name: value
        for name, value in answered.items()
        if _ANSWER.fullmatch(name) or (forwards_key and _ACCOUNT.fullmatch(name))
    }
    return kept | _UNBUFFERED if is_stream(kept) else kept


def is_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").startswith("text/event-stream")
