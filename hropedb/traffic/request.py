"""One model of a request body, whichever API it is for: its parts, settings and end user.

A request is read in place. Nothing is copied, serialised or hashed until it is asked for, so
reading one costs about a microsecond for each block of its messages, whatever their length.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hropedb.errors import InvalidInputError

Json = dict[str, Any]
Api = Literal["chat", "responses", "messages", "completions"]
Section = Literal["tools", "system", "messages"]
Kind = Literal["text", "tool", "tool_call", "tool_result", "thinking", "media", "tokens", "other"]
JsonPath = tuple[str | int, ...]

ATTRIBUTION = "x-anthropic-billing-header"
"""Starts a line of Claude Code's system text. It differs each time, and engines drop it."""

_ROUTES: dict[str, Api] = {
    "/chat/completions": "chat",
    "/completions": "completions",
    "/responses": "responses",
    "/messages": "messages",
    "/messages/count_tokens": "messages",
}
_BLOCK_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("image", "image_url", "input_image", "input_audio", "audio_url"), "media"),
    **dict.fromkeys(("file", "input_file", "video_url"), "media"),
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), "tool_call"),
    **dict.fromkeys(("function_call", "custom_tool_call"), "tool_call"),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), "thinking"),
}
_MESSAGES_ONLY_FIELDS = ("system", "anthropic_version", "stop_sequences", "cache_control")
_MESSAGES_ONLY_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_MARK_FIELDS = ("cache_control", "prompt_cache_breakpoint")

# The first section that a change of each setting makes the cache miss.
_EVERY_API: dict[JsonPath, Section] = {("model",): "tools", ("cache_salt",): "tools"}
_OPENAI = _EVERY_API | dict.fromkeys((("prompt_cache_key",), ("service_tier",)), "tools")
_SETTINGS: dict[Api, Mapping[JsonPath, Any]] = {
    "completions": _EVERY_API,
    "chat": _OPENAI
    | dict.fromkeys((("reasoning_effort",), ("verbosity",), ("response_format",)), "tools"),
    "responses": _OPENAI
    | dict.fromkeys((("reasoning", "effort"), ("text", "verbosity"), ("text", "format")), "tools"),
    "messages": _EVERY_API
    | {("speed",): "system", ("tool_choice",): "messages", ("thinking",): "messages"},
}


class Part(NamedTuple):
    """A tool, a run of text, or another block of a prompt.

    `path` leads from the body to `value`, which is a string for text and for a tool's result, and
    otherwise the block's JSON. `turn` is the index of its message, or -1 outside the messages.
    `mark` is the cache mark that ends with this part.
    """

    section: Section
    kind: Kind
    role: str
    turn: int
    path: JsonPath
    value: Any
    mark: Json | None = None

    @property
    def place(self) -> str:
        """The path as a person writes it, such as `messages[0].content`."""
        return place_of(self.path)

    @property
    def block(self) -> JsonPath:
        """The path of the block that holds this part, or of the string that stands for one."""
        return self.path[: 2 if self.turn < 0 else 4]

    @property
    def text(self) -> str:
        """What the model reads: the text, or the JSON as it was ordered, without any cache mark."""
        value = self.value
        if isinstance(value, str):
            attributed = self.section == "system" and value.startswith(ATTRIBUTION)
            return value.partition("\n")[2] if attributed else value
        if self.mark is not None:
            value = {key: member for key, member in value.items() if key not in _MARK_FIELDS}
        return _encode(value)


class Setting(NamedTuple):
    """A field that parts caches: requests that differ in it share nothing from `section` on."""

    name: str
    value: Any
    section: Section


class Request:
    """A request body, with its `parts` in the order that its API renders them.

    `url` names the API where it is known; else the body's shape does. Raises `InvalidInputError`
    if the body has no prompt, or one of the wrong shape. The messages whose indices are `known`
    to the caller, which must come after the system prompt, are left out of the parts.

        request = Request({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
        request.api, request.parts[0].place       # "chat", "messages[0].content"
    """

    __slots__ = ("api", "body", "parts")

    def __init__(self, body: Any, url: str | None = None, known: range = range(0)) -> None:
        api = (api_of_url(url) if url else None) or api_of_body(body)
        if api is None or not isinstance(body, dict):
            raise InvalidInputError("this is no request: it has no messages, input or prompt")
        self.api: Api = api
        self.body: Json = body
        self.parts = list(
            _prompt(body) if api == "completions" else _conversation(body, api, known)
        )

    @property
    def model(self) -> str:
        return model if isinstance(model := self.body.get("model"), str) else ""

    @property
    def settings(self) -> list[Setting]:
        """Those that the body sets, of the fields that part caches on its API."""
        return [
            Setting(place_of(path), value, section)
            for path, section in _SETTINGS[self.api].items()
            if path[0] in self.body and (value := value_at(self.body, path)) is not None
        ]

    @property
    def marks(self) -> list[tuple[int, Json]]:
        """Each cache mark, after the index of the last part that it covers."""
        marks = [(i, part.mark) for i, part in enumerate(self.parts) if part.mark is not None]
        if self.parts and (automatic := _mark(self.body)) is not None:
            marks.append((len(self.parts) - 1, automatic))
        return marks

    @property
    def user(self) -> str | None:
        """The end user, if the request names one."""
        return user_of(self.body)


def user_of(body: Json) -> str | None:
    """The end user that a body of any API names, whatever shape its prompt has."""
    for path in (("user",), ("safety_identifier",), ("metadata", "user_id")):
        if isinstance(user := value_at(body, path), str) and user:
            return user
    return None


def api_of_url(url: str) -> Api | None:
    """The API of a URL or a route, such as `/v1/messages?beta=true`."""
    try:
        route = "/" + urlsplit(url).path.strip("/")
    except ValueError:
        return None
    return next((api for ending, api in _ROUTES.items() if route.endswith(ending)), None)


def api_of_body(body: Any) -> Api | None:
    """The API that a body's shape shows. Plain messages fit two, and then the model decides."""
    if not isinstance(body, dict):
        return None
    if isinstance(messages := body.get("messages"), list):
        return "messages" if _is_anthropic(body, messages) else "chat"
    if isinstance(body.get("input"), str | list) or isinstance(body.get("instructions"), str):
        return "responses"
    return "completions" if isinstance(body.get("prompt"), str | list) else None


def place_of(path: JsonPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


def value_at(value: Any, path: JsonPath) -> Any:
    """What lies at `path`, or None if nothing does."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def replaced(body: Json, changes: Mapping[JsonPath, Any]) -> Json:
    """A body with new values at some paths. It shares all else with `body`, which is unchanged."""
    result = dict(body)
    copied = {id(result)}
    for (*way, last), value in changes.items():
        holder: Any = result
        for key in way:
            if id(holder[key]) not in copied:
                holder[key] = holder[key].copy()
                copied.add(id(holder[key]))
            holder = holder[key]
        holder[last] = value
    return result


def _is_anthropic(body: Json, messages: list[Any]) -> bool:
    if any(field in body for field in _MESSAGES_ONLY_FIELDS):
        return True
    if isinstance(tool := value_at(body, ("tools", 0)), dict):
        return "function" not in tool and "name" in tool
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in ("user", "assistant"):
            return False
        if isinstance(content := message.get("content"), list) and any(
            value_at(block, ("type",)) in _MESSAGES_ONLY_BLOCKS for block in content
        ):
            return True
    return str(body.get("model")).startswith("claude")


def _mark(block: Json) -> Json | None:
    mark = block.get("cache_control") or block.get("prompt_cache_breakpoint")
    return mark if isinstance(mark, dict) else None


def _wrong(path: JsonPath, wanted: str) -> InvalidInputError:
    return InvalidInputError(f"{place_of(path)} must be {wanted}")


def _objects(value: Any, path: JsonPath) -> Iterator[tuple[int, Json]]:
    if not isinstance(value, list):
        raise _wrong(path, "a list")
    for index, member in enumerate(value):
        if not isinstance(member, dict):
            raise _wrong((*path, index), "an object")
        yield index, member


def _prompt(body: Json) -> Iterator[Part]:
    """The parts of a Completions request. In a batch of prompts, each is a `turn`."""
    prompt = body.get("prompt")
    prompts: list[tuple[JsonPath, Any]] = [(("prompt",), prompt)]
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        prompts = [(("prompt", turn), each) for turn, each in enumerate(prompt)]
    for turn, (path, each) in enumerate(prompts):
        if isinstance(each, str):
            yield Part("messages", "text", "", turn, path, each)
        elif isinstance(each, list) and set(map(type, each)) <= {int}:
            yield Part("messages", "tokens", "", turn, path, each)
        else:
            raise _wrong(path, "text or token ids")


def _conversation(body: Json, api: Api, known: range) -> Iterator[Part]:
    for field in ("tools", "functions"):
        for index, tool in _objects(body.get(field) or [], (field,)):
            yield Part("tools", "tool", "", -1, (field, index), tool, _mark(tool))
    field = "instructions" if api == "responses" else "system"
    yield from _content(body.get(field), "system", "text", "system", -1, (field,))

    field = "input" if api == "responses" else "messages"
    messages = body.get(field, [] if api == "responses" else None)
    if api == "responses" and isinstance(messages, str):
        yield Part("messages", "text", "user", 0, (field,), messages)
        return
    section: Section = "system"
    for turn, message in _objects(messages, (field,)):
        if turn in known:
            section = "messages"
            continue
        role = message.get("role")
        if section == "system" and role not in ("system", "developer"):
            section = "messages"
        if isinstance(role, str):
            yield from _message(message, section, role, turn, (field, turn))
        elif api == "responses":
            yield from _item(message, turn, (field, turn))
        else:
            raise _wrong((field, turn, "role"), "a string")


def _message(
    message: Json, section: Section, role: str, turn: int, path: JsonPath
) -> Iterator[Part]:
    kind: Kind = "tool_result" if role in ("tool", "function") else "text"
    content = message.get("content")
    if (len(message) == 2 and content is not None) or role != "assistant":
        yield from _content(content, section, kind, role, turn, (*path, "content"), _mark(message))
        return
    if isinstance(thought := message.get("reasoning_content"), str):
        yield Part(section, "thinking", role, turn, (*path, "reasoning_content"), thought)
    yield from _content(content, section, kind, role, turn, (*path, "content"), _mark(message))
    if calls := message.get("tool_calls"):
        for index, call in _objects(calls, (*path, "tool_calls")):
            at = (*path, "tool_calls", index)
            yield Part(section, "tool_call", role, turn, at, call, _mark(call))
    if isinstance(call := message.get("function_call"), dict):  # type: ignore[assignment]
        yield Part(section, "tool_call", role, turn, (*path, "function_call"), call)


def _item(item: Json, turn: int, path: JsonPath) -> Iterator[Part]:
    """The parts of an item of a Responses request that is no message."""
    name = str(item.get("type"))
    if name.endswith("_output") and isinstance(output := item.get("output"), str | list):
        yield from _content(output, "messages", "tool_result", "tool", turn, (*path, "output"))
    else:
        kind = _BLOCK_KINDS.get(name, "other")
        yield Part("messages", kind, "assistant", turn, path, item, _mark(item))


def _content(
    content: Any,
    section: Section,
    kind: Kind,
    role: str,
    turn: int,
    path: JsonPath,
    mark: Json | None = None,
) -> list[Part]:
    """The parts of a string or a list of blocks. `mark` is that of what holds them."""
    if isinstance(content, str):
        return [Part(section, kind, role, turn, path, content, mark)]
    if content is None:
        return []
    if not isinstance(content, list):
        raise _wrong(path, "text or a list of blocks")
    parts = []
    for index, block in enumerate(content):
        at = (*path, index)
        if isinstance(block, str):
            parts.append(Part(section, kind, role, turn, at, block))
        elif not isinstance(block, dict):
            raise _wrong(at, "an object")
        elif isinstance(text := block.get("text"), str):
            parts.append(Part(section, kind, role, turn, (*at, "text"), text, _mark(block)))
        elif block.get("type") == "tool_result" and kind == "text" and block.get("content"):
            inner = (*at, "content")
            parts += _content(
                block["content"], section, "tool_result", role, turn, inner, _mark(block)
            )
        else:
            other = _BLOCK_KINDS.get(str(block.get("type")), "other")
            parts.append(Part(section, other, role, turn, at, block, _mark(block)))
    if mark is not None and parts:
        parts[-1] = parts[-1]._replace(mark=mark)
    return parts
