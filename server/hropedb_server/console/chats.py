"""A conversation: its turns, and where its branches part."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import Response

from hropedb.errors import InvalidInputError, LimitError
from hropedb.protocol.lines import StoredTurn
from hropedb.protocol.service import At
from hropedb.traffic.request import Request, value_at
from hropedb_server.console.page import Pages
from hropedb_server.console.places import Place, find_place
from hropedb_server.console.rendering import go_to
from hropedb_server.http.call import Call
from hropedb_server.http.schemas import Count

pages = Pages()

_PAGE_MESSAGES = 50
_DATED_MESSAGES = 500  # finding who wrote an older one would walk every snapshot since
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant"}
_FOLDED = {"tool_call": "Tool call", "tool_result": "Tool result", "thinking": "Thinking"}


class Block(NamedTuple):
    """It is shown folded if it has a title."""

    text: str
    title: str = ""


class Turn(NamedTuple):
    """`ways` has a branch for each message that some branch has at this place, its own included."""

    number: int
    role: str
    blocks: list[Block]
    origin: StoredTurn | None
    ways: list[str]


def _pretty(value: Any) -> str:
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _read(message: dict[str, Any]) -> tuple[str, list[Block]]:
    """Of any API's message, or LangChain's. What it can't make out is shown as JSON."""
    if "role" not in message and isinstance(inner := message.get("data", message), dict):
        role = _LANGCHAIN_ROLES.get(name := str(message.get("type")), name)
        message = inner | {"role": role} if "content" in inner and name != "reasoning" else message
    try:
        parts = Request({"input": [message]}).parts
    except InvalidInputError:
        parts = []
    blocks = []
    for part in parts:
        if part.kind == "text":
            blocks += [Block(part.value)] if part.value else []
            continue
        call = value_at(part.value, ("function",)) or part.value
        name = value_at(call, ("name",)) or ""
        given = value_at(call, ("arguments",)) or value_at(call, ("input",)) or part.value
        blocks.append(Block(_pretty(given), f"{_FOLDED.get(part.kind, 'Attachment')} {name}"))
    role = str(message.get("role") or (parts[0].role if parts else "message"))
    return role, blocks or [Block(_pretty(message), "As JSON")]


def _ways(call: Call, place: Place, shown: range) -> dict[int, dict[str, str]]:
    """For each place at which another branch parts from this one: its message, and its name."""
    ways = defaultdict[int, dict[str, str]](dict)
    for ref in place.branches:
        other = At(place.doc, ref.snapshot or "")
        shared = call.service.lcp(place.fixed, other, "line")
        if shown.start <= shared <= shown.stop and shared < call.service.measure(other, "line"):
            [message] = call.service.messages(other, shared, shared + 1).messages
            ways[shared].setdefault(json.dumps(message), ref.name)
    return ways


@pages.get("chat")
def chat(call: Call, doc: str, at: str = "", start: Count | None = None) -> Response:
    """With no `start`, the last messages, which the page then follows."""
    try:
        return _show(call, find_place(call, doc, at), start)
    except (InvalidInputError, LimitError):  # some line is no message, or they are too long
        return go_to("content", doc=doc, at=at, start=start)


def _show(call: Call, place: Place, start: int | None) -> Response:
    total = call.service.measure(place.fixed, "message")
    first = max(total - _PAGE_MESSAGES, 0) if start is None else min(start, total)
    shown = range(first, min(first + _PAGE_MESSAGES, total))
    origins: list[StoredTurn | None] = [None] * len(shown)
    if total - first <= _DATED_MESSAGES:
        origins = call.service.turns(place.fixed, shown.start, shown.stop)
    messages = call.service.messages(place.fixed, shown.start, shown.stop).messages
    ways, turns = _ways(call, place, shown), []
    for number, message, origin in zip(shown, messages, origins, strict=True):
        # In the order of their messages, which is the same from whichever branch one looks.
        choices = sorted((ways[number] | {json.dumps(message): place.at}).items())
        turns.append(Turn(number, *_read(message), origin, [name for _, name in choices]))
    return place.render(
        call,
        "chat",
        turns=turns,
        shown=shown,
        total=total,
        step=_PAGE_MESSAGES,
        onward=list(ways[total].values()),
        is_live=start is None and place.is_branch,
    )


@pages.get("head")
def head(call: Call, doc: str, at: str) -> Response:
    """What a page that follows a branch asks for, once a second."""
    headers = {"cache-control": "no-store"}
    return Response(call.service.resolve(At(doc, at)).id, 200, headers, "text/plain")
