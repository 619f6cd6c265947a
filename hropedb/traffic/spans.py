"""OpenTelemetry's GenAI spans, as OTLP's JSON or as the SDK's console exporter writes them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.traffic.entry import Entry
from hropedb.traffic.request import Json, value_at
from hropedb.traffic.usage import Usage

_MODEL_CALLS = (None, "chat", "text_completion", "generate_content")
_NUMBERED = re.compile(r"gen_ai\.prompt\.(\d{1,9})\.(.+)")
_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


def within(record: Any) -> Iterator[Json]:
    """The spans of a batch, or the record itself if it is a span."""
    if not isinstance(record, dict):
        raise InvalidInputError("a span must be an object")
    level = next((key for key in ("resourceSpans", "scopeSpans", "spans") if key in record), None)
    if level:
        for member in record[level]:
            yield from within(member)
    else:
        yield record


def entry_of(span: Json) -> Entry | None:
    """The request, without its time, or None if the span is no call of a model."""
    attributes = _attributes(span)
    if attributes.get("gen_ai.operation.name") not in _MODEL_CALLS:
        return None
    if not (messages := _messages(span, attributes)):
        if "gen_ai.request.model" in attributes:
            raise InvalidInputError("this span has no messages: turn on the capture of content")
        return None
    if system := _json(attributes, "gen_ai.system_instructions"):
        messages.insert(0, _message({"role": "system", "parts": system}))
    body = {
        "model": attributes.get("gen_ai.request.model"),
        "tools": _json(attributes, "gen_ai.tool.definitions"),
        "messages": messages,
    }
    prompt, cached = (
        next(
            (n for name in names if type(n := attributes.get(f"gen_ai.usage.{name}")) is int), None
        )
        for names in (
            ("input_tokens", "prompt_tokens"),
            ("cache_read.input_tokens", "cache_read_input_tokens"),
        )
    )
    usage = None if prompt is None else Usage(max(prompt, cached or 0), cached)
    session = attributes.get("gen_ai.conversation.id")
    return Entry(body, "/chat/completions", None, usage, session and str(session), verbatim=False)


def _messages(span: Json, attributes: Json) -> list[Any]:
    """From the attribute of today's convention, or from the older attributes or events."""
    for name in ("gen_ai.input.messages", "gen_ai.prompt"):
        if isinstance(messages := _json(attributes, name), list):
            return list(map(_message, messages))
    numbered: dict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if found := _NUMBERED.fullmatch(name):
            numbered[int(found[1])][found[2]] = value
    messages = []
    for _, fields in sorted(numbered.items()):
        calls = {key: value for key, value in fields.items() if key.startswith("tool_calls")}
        messages.append(fields | ({"tool_calls": [calls]} if calls else {}))
    for event in span.get("events") or ():
        if found := _EVENT.fullmatch(str(value_at(event, ("name",)))):
            messages.append({"role": found[1], "content": _attributes(event).get("content")})
    return messages


def _message(message: Any) -> Any:
    if not isinstance(message, dict) or "parts" not in message:
        return message
    parts = message["parts"]
    content = list(map(_block, parts)) if isinstance(parts, list) else parts
    return {"role": message.get("role"), "content": content}


def _block(part: Any) -> Any:
    kind = value_at(part, ("type",))
    if kind in ("blob", "uri", "file"):
        return part | {"type": "file"}
    text = value_at(part, ("response" if kind == "tool_call_response" else "content",))
    return text if isinstance(text, str) else part


def _json(attributes: Json, name: str) -> Any:
    value = attributes.get(name)
    if not isinstance(value, str) or not value.startswith("["):
        return value
    try:
        return json.loads(value, strict=False)
    except ValueError:
        raise InvalidInputError(f"{name} was cut short: raise the limit on attributes") from None


def _attributes(holder: Json) -> Json:
    attributes = holder.get("attributes") or {}
    if isinstance(attributes, dict):
        return attributes
    return {
        str(value_at(pair, ("key",))): _plain(value_at(pair, ("value",))) for pair in attributes
    }


def _plain(value: Any) -> Any:
    """One of OTLP's tagged values, as JSON would have it."""
    if not isinstance(value, dict) or not value:
        return None
    tag, inner = next(iter(value.items()))
    if tag == "arrayValue":
        return list(map(_plain, value_at(inner, ("values",)) or ()))
    if tag == "kvlistValue":
        return _attributes({"attributes": value_at(inner, ("values",))})
    return int(inner) if tag == "intValue" and re.fullmatch(r"\d{1,18}", str(inner)) else inner
