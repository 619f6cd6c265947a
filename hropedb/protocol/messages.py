"""A chat's messages as they are stored: one JSON object a line."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from jiter import from_json

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import to_json

Message: TypeAlias = Mapping[str, Any]


def to_lines(messages: Iterable[Message]) -> str:
    """Half of a surrogate pair, as in text that was cut inside an emoji, is kept as its escape."""
    if type(messages) is not list and (
        isinstance(messages, Mapping | str | bytes) or not isinstance(messages, Iterable)
    ):
        raise InvalidInputError("messages must be a list of mappings")
    text = "".join([to_json(_as_dict(message), "a message") + "\n" for message in messages])
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _as_dict(message: Any) -> dict[str, Any]:
    if type(message) is dict:
        return message
    if not isinstance(message, Mapping):
        raise InvalidInputError(f"a message must be a mapping, not {type(message).__name__}")
    return dict(message)


def from_lines(data: bytes, doc: str, first: int = 0) -> list[dict[str, Any]]:
    """`doc`, and the number of the `first` line, are for an error to name."""
    lines = data.split(b"\n")
    if not lines[-1]:
        lines.pop()
    try:
        messages = list(map(from_json, lines))
    except ValueError:  # jiter is thrice as fast, but takes no byte-order mark or lone surrogate
        messages = list(map(_parse, lines))
    for number, message in enumerate(messages, first):
        if type(message) is not dict:
            raise InvalidInputError(f"{doc!r} is not a chat: line {number} is not a JSON object")
    return messages


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None


def given_lines(given: Any) -> str:
    """From a request, which holds either the messages or their lines."""
    if not isinstance(given, str):
        return to_lines(given)
    from_lines(given.encode(errors="surrogatepass"), "messages")
    return given if given.endswith("\n") or not given else given + "\n"
