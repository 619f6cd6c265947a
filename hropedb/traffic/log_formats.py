"""Where each kind of log keeps a request, its time and its usage.

Only the fields named here are looked at, so headers and keys never leave a record.
"""

import json
import math
from datetime import UTC, datetime
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.traffic import spans
from hropedb.traffic.entry import Entry, TracedPrompt
from hropedb.traffic.request import Json, JsonPath, api_of_body, api_of_url, value_at
from hropedb.traffic.usage import Usage, usage_of

_BODIES: tuple[JsonPath, ...] = (
    ("body",),  # OpenAI's batch files, and `hropedb traffic export`
    ("params",),  # Anthropic's batch files
    ("request_body",),  # Helicone
    ("proxy_server_request", "body"),  # LiteLLM's spend logs
    ("proxy_server_request",),
    ("request", "body"),
    ("request", "postData", "text"),  # HAR
    ("request",),
)
_WRAPPERS = frozenset(path[0] for path in _BODIES)
_URLS = (("url",), ("request", "url"), ("request_path",), ("target_url",))
_TIMES = (
    *(("time",), ("timestamp",), ("request", "timestamp"), ("startTime",), ("start_time",)),
    *(("request_created_at",), ("created_at",), ("startedDateTime",), ("startTimeUnixNano",)),
)
_ANSWER_TIMES = (("completionStartTime",), ("completion_start_time",))
_SESSIONS = (("session_id",), ("sessionId",), ("session",))
_RESPONSES = (("response",), ("response", "body"), ("response_body",), ("metadata", "usage_object"))
_OTHER_ROUTES = ("/embeddings", "/count_tokens", "/input_tokens", "/models", "/moderations")
_TRACE_BLOCK_TOKENS = (512, 16, 32, 64, 128, 256, 1024, 2048, 4096)


def is_record(value: Any) -> bool:
    try:
        entries_of(value)
    except (InvalidInputError, TypeError, RecursionError):
        return False
    return "resourceSpans" not in value


def entries_of(record: Any) -> list[Entry]:
    """The requests in a record, which is a body or wraps one, as an object or as JSON text.

    There are none in a record of something else that such logs hold, like a tool's span. Raises
    `InvalidInputError` for a record of no known form.
    """
    if not isinstance(record := _parsed(record), dict):
        raise InvalidInputError("this is no request: it is not a JSON object")
    if "resourceSpans" in record or "scopeSpans" in record or "attributes" in record:
        return [
            entry._replace(time=_time(span, _TIMES))
            for span in spans.within(record)
            if (entry := spans.entry_of(span))
        ]
    if "hash_ids" in record:
        milliseconds = record.get("timestamp")
        time = _number(milliseconds / 1000) if isinstance(milliseconds, int | float) else None
        return [Entry(_traced(record), time=time)]
    url = next((url for path in _URLS if isinstance(url := value_at(record, path), str)), "")
    if url.partition("?")[0].endswith(_OTHER_ROUTES) or _is_no_call(record):
        return []
    body, verbatim = _body(record)
    if "embed" in str(body.get("model")) and "messages" not in body:
        return []
    session = next((str(s) for path in _SESSIONS if (s := value_at(record, path))), None)
    times = _time(record, _TIMES), _time(record, _ANSWER_TIMES)
    url = url if url and api_of_url(url) else ""
    return [Entry(body, url or None, times[0], _usage(record), session, "", times[1], verbatim)]


def _is_no_call(record: Json) -> bool:
    """Langfuse's other observations, and what LiteLLM answered from its cache of responses."""
    is_observation = "traceId" in record or "trace_id" in record
    if is_observation and str(record.get("type", "GENERATION")).upper() != "GENERATION":
        return True
    return record.get("cache_hit") in (True, "True") or "embedding" in str(record.get("call_type"))


def _body(record: Json) -> tuple[Json, bool]:
    """The request, and whether it is as it was sent."""
    if not _WRAPPERS.isdisjoint(record):
        for path in _BODIES:
            holder = _parsed(record.get(str(path[0])))
            if api_of_body(body := _parsed(value_at(holder, path[1:]))):
                return body, True
    model = {"model": record.get("model") or record.get("providedModelName")}
    if "model_parameters" in record and "messages" in record:  # LiteLLM's callbacks
        return _around(record["messages"], _object(record["model_parameters"]) | model), True
    if "input" in record and not {"traceId", "trace_id", "modelParameters"}.isdisjoint(record):
        settings = _object(record.get("modelParameters") or record.get("model_parameters"))
        return _around(_parsed(record["input"]), settings | model), False  # Langfuse
    if isinstance(record.get("input"), str) and "output" in record:  # a trace of whole prompts
        return {"prompt": record["input"], **model}, True
    if api_of_body(record):
        return record, True
    if "proxy_server_request" in record or "spend" in record:
        raise InvalidInputError("LiteLLM kept no prompt: set store_prompts_in_spend_logs")
    if "request_created_at" in record:
        raise InvalidInputError("Helicone kept no prompt: export with --include-body")
    raise InvalidInputError("this is no request: it has no messages, input or prompt")


def _around(prompt: Any, settings: Json) -> Json:
    """The body for what a logger kept of a prompt: messages, text, or an object that has them."""
    if isinstance(prompt, str):
        return settings | {"prompt": prompt}
    if isinstance(prompt, dict):
        return settings | ({"messages": [prompt]} if "role" in prompt else prompt)
    has_items = isinstance(prompt, list) and not all(value_at(m, ("role",)) for m in prompt)
    return settings | {"input" if has_items else "messages": prompt}


def _traced(record: Json) -> TracedPrompt:
    """A request in Mooncake's form. Each id stands for a block and all before it."""
    ids, tokens = record["hash_ids"], record.get("input_length")
    if not isinstance(ids, list) or not set(map(type, ids)) <= {int, str}:
        raise InvalidInputError("hash_ids must be a list of the ids of a prompt's blocks")
    if type(tokens) is not int or not 0 <= tokens < 1 << 31:
        raise InvalidInputError("input_length must be a count of tokens")
    for size in _TRACE_BLOCK_TOKENS:
        if len(ids) == -(-tokens // size):
            return TracedPrompt(
                [(name, min(size, tokens - at * size)) for at, name in enumerate(ids)]
            )
    raise InvalidInputError(f"{len(ids):,} blocks of one usual size can't make {tokens:,} tokens")


def _usage(record: Json) -> Usage | None:
    for path in _RESPONSES:
        if path[0] in record and (usage := usage_of(_parsed(value_at(record, path)))):
            return usage
    if details := _object(record.get("usageDetails") or record.get("usage_details")):
        # Langfuse counts each kind of input apart.
        inputs = {key: n for key, n in details.items() if "input" in key and type(n) is int}
        cached = [n for key, n in inputs.items() if "cached" in key or "cache_read" in key]
        return Usage(sum(inputs.values()), sum(cached) if cached else None) if inputs else None
    if "prompt_cache_read_tokens" in record:  # Helicone
        counts = record.get("prompt_tokens"), record["prompt_cache_read_tokens"]
        if (prompt := _number(counts[0])) is not None and (read := _number(counts[1])) is not None:
            return Usage(int(prompt if prompt >= read else prompt + read), int(read))
    return usage_of(record) if "usage" in record else None


def _time(record: Json, paths: tuple[JsonPath, ...]) -> float | None:
    """Seconds, from an ISO 8601 time, or from a number whose size shows its unit."""
    given = next(
        (
            value_at(record, path)
            for path in paths
            if path[0] in record and value_at(record, path) is not None
        ),
        None,
    )
    if (seconds := _number(given)) is not None:
        while seconds > 1e11:
            seconds /= 1000
        return seconds
    try:
        moment = datetime.fromisoformat(given) if isinstance(given, str) else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def _number(value: Any) -> float | None:
    try:
        number = float(value) if type(value) in (int, float, str) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf else None


def _parsed(value: Any) -> Any:
    """Loggers often keep JSON as a string. Any other string stays as it is."""
    if isinstance(value, bytes) or (isinstance(value, str) and value.lstrip()[:1] in ("{", "[")):
        try:
            return json.loads(value, strict=False)
        except ValueError:
            pass
    return value


def _object(value: Any) -> Json:
    return value if isinstance(value := _parsed(value), dict) else {}
