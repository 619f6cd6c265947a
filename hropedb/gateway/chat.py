"""A chat request with `hropedb` options, which is given its documents here. No network."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from hropedb.engines.tokenizer import Tokenizer, special_strings
from hropedb.errors import InvalidInputError
from hropedb.export.chunks import Text, given_text, stored_text
from hropedb.export.prompt import defuse, estimate_tokens
from hropedb.export.template import Template, check_unicode, chunk_ranges, compose, joined
from hropedb.gateway.tool_schemas import ToolSpellings
from hropedb.limits import CHUNKS_PER_REQUEST, GATEWAY_WAIT_MS
from hropedb.protocol.validation import validate
from hropedb.traffic.request import Json

if TYPE_CHECKING:
    from hropedb.sdk.database import Database

# The special tokens of the common model families, for when the operator names no tokenizer.
_USUAL_SPECIAL = re.compile(
    r"<[|｜][^\s<>]{1,64}>|<\w{1,64}\|>|</?s>|<(?:bos|eos|(?:start|end)_of_\w{1,32})>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,16})\]"
)


class Document(BaseModel):
    """Either `text`, or the stored document `doc` at a branch, tag or snapshot."""

    model_config = ConfigDict(extra="forbid", strict=True)

    id: str | int | None = None
    text: str | None = None
    doc: str | None = None
    at: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return {"text": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> "Document":
        if (self.text is None) == (self.doc is None) or (self.at is not None and not self.doc):
            raise ValueError("a document has either `text`, or `doc` and perhaps `at`")
        return self


class Options(BaseModel):
    """What a request may hold under its `hropedb` key."""

    model_config = ConfigDict(extra="forbid", strict=True)

    documents: list[Document] = Field(default=[], description="Most relevant first.")
    tools: bool = Field(default=False, description="Lay the request's tools out too.")
    pin: int = Field(default=0, ge=0, description="Keep this many documents nearest the question.")
    wait_ms: float = Field(default=0, ge=0, description="How long to wait for a batch.")
    template: str = Template.message
    chunk_template: str | None = None
    ranking: bool | str = False


_OPTIONS = TypeAdapter(Options)


class Items(NamedTuple):
    """Tools or documents for the planner to order, after whatever `context` stands for."""

    context: bytes
    weights: dict[str, int]


class Chat:
    """`body` is the request without its `options`. Different tenants share no state."""

    def __init__(
        self,
        body: Json,
        options: object,
        db: "Database",
        tenant: str,
        tokenizer: Tokenizer | None,
        spellings: ToolSpellings,
    ) -> None:
        self._body = dict(body)
        self.options = options = _options(options)
        self._template = Template(options.template, options.chunk_template, options.ranking)
        self._messages = check_messages(body)
        self._tokenizer = tokenizer
        self._texts = _read(options.documents, db)
        self._distinct = {text.fingerprint: text.text for text in self._texts}
        users = [i for i, message in enumerate(self._messages) if message.get("role") == "user"]
        if self._texts and not users:
            raise InvalidInputError("documents go into the last user message, and there is none")
        self._turn = users[-1] if self._texts else len(self._messages)

        self._context = _name(b"", [tenant, body.get("cache_salt"), body.get("model")])
        self._tools: dict[str, Json] = {}
        if options.tools and body.get("tools"):
            CHUNKS_PER_REQUEST.check(len(tools := _objects(body["tools"], "tools")))
            spelled = (spellings.spell(self._context, tool) for tool in tools)
            self._tools = {_name(b"", tool).hex(): tool for tool in spelled}
        weights = {name: estimate_tokens(json.dumps(tool)) for name, tool in self._tools.items()}
        self.tools = Items(_name(self._context, "tools"), weights)

    def documents(self, tool_order: Sequence[str]) -> Items:
        """Settles all that precedes the documents, and returns those that are free to move."""
        if tool_order:
            self._body["tools"] = [self._tools[name] for name in tool_order]
        earlier = self._body.get("tools") or None, self._messages[: self._turn]
        free = list(self._distinct.items())[self.options.pin :]
        weights = {fingerprint: estimate_tokens(text) for fingerprint, text in free}
        return Items(_name(self._context, [earlier, astuple(self._template)]), weights)

    def finish(self, document_order: Sequence[str]) -> tuple[Json, list[Json]]:
        """The body for the engine, and where each document went."""
        order = [*document_order, *list(self._distinct)[: self.options.pin]]
        return self._body, self._insert(order) if order else []

    def _insert(self, order: list[str]) -> list[Json]:
        places = {fingerprint: place for place, fingerprint in enumerate(order)}
        texts = [self._defused(self._distinct[fingerprint]) for fingerprint in order]
        ranked = [places[fingerprint] for fingerprint in self._distinct]
        message = self._messages[self._turn]
        content = message.get("content") or ""
        question = self._defused(content) if isinstance(content, str) else ""
        parts = compose(self._template, texts, ranked, question)
        if isinstance(content, str):
            content = joined(parts)
        else:
            content = [
                part | {"text": self._defused(part["text"])}
                if isinstance(part.get("text"), str)
                else part
                for part in _objects(content, "content")
            ]
            around = joined(parts[:-2]), parts[-1].text
            before, after = ([{"type": "text", "text": text}] if text else [] for text in around)
            content = [*before, *content, *after]
        self._body["messages"] = list(self._messages)
        self._body["messages"][self._turn] = message | {"content": content}

        ranges = chunk_ranges(parts)
        placed = []
        for index, (given, text) in enumerate(
            zip(self.options.documents, self._texts, strict=True)
        ):
            start, stop = ranges[places[text.fingerprint]]
            id = given.doc if given.id is None else given.id
            placed.append(
                {"index": index, "id": id, "snapshot": text.snapshot, "start": start, "stop": stop}
            )
        return sorted(placed, key=lambda document: document["start"])

    def _defused(self, text: str) -> str:
        """The engine tokenizes this text itself, and would obey a special token in it."""
        if self._tokenizer:
            check_unicode(text, "a message")
            return defuse(text, special_strings(self._tokenizer, text))
        return _USUAL_SPECIAL.sub(lambda found: defuse(found[0], [found[0]]), text)


def check_messages(body: Json) -> list[Json]:
    return _objects(body.get("messages"), "messages")


def _options(given: object) -> Options:
    if isinstance(given, dict) and isinstance(given.get("documents"), list):
        CHUNKS_PER_REQUEST.check(len(given["documents"]))
    options = validate(_OPTIONS, given, "hropedb")
    if not options.wait_ms <= GATEWAY_WAIT_MS.most:
        raise GATEWAY_WAIT_MS.error()
    return options


def _objects(given: object, field: str) -> list[Json]:
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise InvalidInputError(f"`{field}` must be a list of objects")
    return given


def _read(documents: list[Document], db: "Database") -> list[Text]:
    texts, total = [], 0
    for document in documents:
        if document.doc is None:
            texts.append(given_text(document.text or ""))
        else:
            texts.append(stored_text(db, document.doc, document.at, total))
        total += len(texts[-1].text)
    return texts


def _name(before: bytes, value: object) -> bytes:
    return hashlib.sha256(
        before + json.dumps(value, sort_keys=True, default=repr).encode()
    ).digest()
