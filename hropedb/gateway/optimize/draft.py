"""A request while it is being optimised: its messages, their keys, and the changes so far."""

import marshal
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import dropwhile, pairwise
from typing import Any

from hropedb.gateway.conversation import digest
from hropedb.gateway.optimize.layouts import Decisions
from hropedb.traffic.request import Json, JsonPath, Part, Request, replaced

_SIGNATURES = ("signature", "data", "encrypted_content")
_ROUTERS_THINKING = ("thinking_blocks", "reasoning_details")  # in Chat Completions' messages


@dataclass
class Message:
    """The text of a message. `key` stands for it and, past the system prompt, for earlier turns."""

    role: str
    parts: list[Part]
    text: str
    key: str
    is_system_prompt: bool
    is_new: bool
    """No answer follows it, so the engine is not known to have seen it."""
    sent: str | None = None
    """Its text as it will be sent, once an optimiser has settled that."""

    @cached_property
    def text_digest(self) -> str:
        return digest(self.text)


class Draft:
    """`is_frozen` asks for earlier changes to be repeated, and for no new one to be made."""

    def __init__(
        self,
        request: Request,
        tenant: str,
        conversation: str,
        session: str,
        decisions: Decisions,
        is_frozen: bool,
    ) -> None:
        self.original, self.tenant, self.decisions = request, tenant, decisions
        self.is_frozen = is_frozen
        self.conversation = digest(tenant, conversation)
        self.notes: list[str] = []
        self._owner = digest(tenant, session, request.user or "")
        self._request, self._body = request, request.body
        self._changes: dict[JsonPath, Any] = {}
        self.last_answer = _last_answer(request.parts)
        """The index of the last message that the model wrote, or a negative number."""
        self.has_history = self.last_answer >= 0 or bool(request.body.get("previous_response_id"))

    @property
    def body(self) -> Json:
        """The body with the changes so far."""
        if self._changes:
            self._body, self._changes = replaced(self._body, self._changes), {}
        return self._body

    @property
    def request(self) -> Request:
        """The request with the changes so far."""
        if self._request.body is not self.body:
            self._request = Request(self.body, _ROUTES[self.original.api])
        return self._request

    @cached_property
    def cache(self) -> str:
        """Stands for all that keeps caches apart before a prompt begins."""
        settings = [each for each in self.original.settings if each.section == "tools"]
        return digest(self.tenant, self.original.api, repr(settings))

    @cached_property
    def messages(self) -> list[Message]:
        """Those that have text, as they came.

        Tool calls, their results and thinking are in no key: clients respell and drop those.
        """
        grouped: dict[tuple[str, int], list[Part]] = {}
        for part in self.original.parts:
            if part.kind == "text":
                grouped.setdefault((part.role, part.turn), []).append(part)
        messages, chain = [], sha256(self._owner.encode())
        for (role, turn), parts in grouped.items():
            texts = [part.text for part in parts]
            if is_prompt := parts[0].section == "system":
                hasher = sha256(self.conversation.encode())
            else:
                hasher = chain if role in ("user", "assistant") else chain.copy()
            hasher.update(packed([role, texts]))
            text = texts[0] if len(parts) == 1 else _joined(parts, texts)
            key, is_new = hasher.hexdigest()[:32], turn > self.last_answer
            messages.append(Message(role, parts, text, key, is_prompt, is_new))
        return messages

    @cached_property
    def is_signed(self) -> bool:
        return is_signed(self.original)

    def change(self, optimizer: str, path: JsonPath, value: object) -> None:
        self._changes[path] = value
        if optimizer not in self.notes:
            self.notes.append(optimizer)

    def send(self, optimizer: str, message: Message, texts: list[str]) -> None:
        """Settles a message, with a text for each of its parts."""
        message.sent = _joined(message.parts, texts)
        for part, text in zip(message.parts, texts, strict=True):
            if text != (given := part.text):
                attribution = part.value[: len(part.value) - len(given)]
                self.change(optimizer, part.path, attribution + text)


_ROUTES = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
    "completions": "/completions",
}


def is_signed(request: Request) -> bool:
    """Whether its history has thinking that a provider has bound to all that came before it."""
    blocks = [part.value for part in request.parts if part.kind == "thinking"]
    for message in request.body["messages"] if request.api == "chat" else ():
        for field in _ROUTERS_THINKING:
            if isinstance(more := message.get(field), list):
                blocks += more
    return any(isinstance(each, dict) and any(map(each.get, _SIGNATURES)) for each in blocks)


def packed(value: Any) -> bytes:
    """Bytes to hash for a JSON value, with its keys in order, far sooner than `json.dumps`."""
    return marshal.dumps(value, 2)  # later versions depend on which objects are shared


def _last_answer(parts: list[Part]) -> int:
    """The start of an answer, for the model to go on with, is not one."""
    earlier = dropwhile(lambda part: part.role == "assistant", reversed(parts))
    return next((part.turn for part in earlier if part.role == "assistant"), -2)


def _joined(parts: list[Part], texts: list[str]) -> str:
    """One character stands between blocks: a line end, or NUL where another block parts them."""
    places = (part.block[-1] for part in parts)
    joints = ["\n" if int(b) - int(a) == 1 else "\0" for a, b in pairwise(places)]
    return "".join(text + joint for text, joint in zip(texts, [*joints, ""], strict=True))
