"""Puts the events of a stream together into the answer that the API gives without one."""

import json
from typing import Any

from hropedb.traffic.request import Json

# In a chat's deltas, these arrive whole, and may come again. Other strings arrive in pieces.
_WHOLE_STRINGS = ("role", "id", "type", "finish_reason", "native_finish_reason", "format")
_BLOCK_FIELDS = ("text", "thinking", "signature", "partial_json")


class Assembly:
    """The answer so far, for any of the four APIs: each event shows which it belongs to.

    `add` raises `LookupError`, `TypeError` or `AttributeError` for an event of no known shape.
    """

    def __init__(self) -> None:
        self._answer: Json = {}
        self._items: dict[Any, Json] = {}  # choices, content blocks or output items

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            self._answer["error"] = event.get("error") or event
        elif not isinstance(kind, str):
            self._add_chunk(event)
        elif kind.startswith("response."):
            self._add_responses_event(kind, event)
        else:
            self._add_messages_event(kind, event)

    def answer(self, api: str | None) -> Json:
        answer, items = dict(self._answer), [_joined(item) for item in self._items.values()]
        if api == "messages":
            answer["content"] = list(map(_with_input, items))
        elif api == "responses":
            answer["output"] = answer.get("output") or items
        else:
            answer["choices"] = sorted(map(_as_choice, items), key=lambda c: str(c.get("index")))
            if answer.get("object") == "chat.completion.chunk":
                answer["object"] = "chat.completion"
        return answer

    def _add_chunk(self, chunk: Json) -> None:
        for name, value in chunk.items():
            if name not in ("choices", "obfuscation") and value:
                self._answer[name] = value
        for choice in chunk.get("choices") or ():
            _merge(self._items.setdefault(choice.get("index"), {}), choice)

    def _add_messages_event(self, kind: str, event: Json) -> None:
        if kind == "message_start":
            self._answer |= event["message"]
        elif kind == "message_delta":
            counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
            self._answer |= event["delta"] | {"usage": (self._answer.get("usage") or {}) | counts}
        elif kind == "content_block_start":
            self._items[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            delta = event["delta"]
            more = {name: delta[name] for name in _BLOCK_FIELDS if name in delta}
            if "citation" in delta:
                more["citations"] = [delta["citation"]]
            _merge(self._items.setdefault(event["index"], {}), more)

    def _add_responses_event(self, kind: str, event: Json) -> None:
        """The last event holds the whole answer. The others matter if it never comes."""
        if "response" in event:
            self._answer |= event["response"]
        elif kind.startswith("response.output_item."):
            self._items[event["item"].get("id")] = event["item"]
        elif kind == "response.output_text.delta":
            text = {"index": event.get("content_index", 0), "type": "output_text"}
            more = {"content": [text | {"text": event["delta"]}]}
            _merge(self._items.setdefault(event.get("item_id"), {}), more)


class _Pieces(list[str]):
    """A string that is still arriving."""


def _merge(whole: Json, delta: Json) -> None:
    for name, more in delta.items():
        held = whole.get(name)
        if type(held) is _Pieces and type(more) is str:
            held.append(more)
        elif isinstance(more, dict):
            whole[name] = held = held or {}
            _merge(held, more)
        elif isinstance(more, list):
            whole[name] = held = held or []
            _extend(held, more)
        elif isinstance(more, str) and name not in _WHOLE_STRINGS:
            whole[name] = _Pieces([held or "", more])
        elif held is None or more not in (None, ""):
            whole[name] = more


def _extend(held: list[Any], more: list[Any]) -> None:
    """An item with an `index`, such as a tool call, continues the one that has the same."""
    for item in more:
        if not isinstance(item, dict) or "index" not in item:
            held.append(item)
        elif begun := next((each for each in held if each.get("index") == item["index"]), None):
            _merge(begun, item)
        else:
            held.append(item)


def _joined(value: Any, is_listed: bool = False) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return [_joined(item, is_listed=True) for item in value]
    if isinstance(value, dict):
        return {k: _joined(v) for k, v in value.items() if not (is_listed and k == "index")}
    return value


def _as_choice(choice: Json) -> Json:
    return {"message" if name == "delta" else name: value for name, value in choice.items()}


def _with_input(block: Json) -> Json:
    """A tool's input arrives as JSON text, which stays so if it was cut short."""
    try:
        given = json.loads(block.get("partial_json") or "null")
    except (ValueError, RecursionError):
        return block
    block.pop("partial_json", None)
    return block if given is None else block | {"input": given}
