"""Chat messages in OpenAI's form, as users have stored them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hropedb.errors import InvalidInputError

Message = Mapping[str, Any]


class Segment(NamedTuple):
    """A stretch of a message: the template's own words, a chunk's text or the question."""

    text: str
    role: Literal["template", "chunk", "question"] = "template"


def as_chat(text: str) -> list[dict[str, Any]] | None:
    """The messages of a document that holds one to a line, and nothing else."""
    try:
        messages = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        return None
    return messages if all(map(_is_message, messages)) else None


def _is_message(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("role"), str):
        return False
    content = value.get("content") or ""
    return isinstance(content, str) or (
        isinstance(content, Sequence) and all(isinstance(part, dict) for part in content)
    )


def is_text(part: object) -> bool:
    """Of one part of a message's content."""
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )


def tool_calls(message: Message) -> Iterator[dict[str, Any]]:
    """Each with its arguments as an object, though they arrive as a string of JSON."""
    try:
        for call in message.get("tool_calls") or ():
            arguments = call["function"].get("arguments") or {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            yield {**call, "function": {**call["function"], "arguments": arguments}}
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InvalidInputError("a tool call needs a function whose arguments are JSON") from error


def for_template(message: Message) -> Message:
    """What engines do first: content becomes a string, and tool arguments become objects."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        if not all(map(is_text, content)):
            raise InvalidInputError("only messages of text can be turned into token ids")
        content = "\n".join(part["text"] for part in content)
    prepared = {**message, "content": content}
    if prepared.pop("tool_calls", None):
        prepared["tool_calls"] = list(tool_calls(message))
    return prepared
