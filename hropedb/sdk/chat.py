"""Conversations: text documents of one JSON message a line."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Generic, Self, TypeVar, Unpack

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_count, check_name, check_ref_name, json_text
from hropedb.protocol.service import At, Service
from hropedb.rope.content import check_range
from hropedb.sdk.branch import Branch, BranchWrites
from hropedb.sdk.inputs import WriteOptions, split_options
from hropedb.sdk.snapshot import Content, Snapshot

R = TypeVar("R")

Message = Mapping[str, Any]


def to_lines(messages: Iterable[Message]) -> str:
    if isinstance(messages, Mapping | str | bytes) or not isinstance(messages, Iterable):
        raise InvalidInputError("messages must be a list of mappings")
    lines = []
    for message in messages:
        if not isinstance(message, Mapping):
            raise InvalidInputError(f"a message must be a mapping, not {type(message).__name__}")
        lines.append(json_text(dict(message), "a message") + "\n")
    return "".join(lines)


def from_lines(text: str, doc: str, first: int = 0) -> list[dict[str, Any]]:
    messages = []
    for number, line in enumerate(text.removesuffix("\n").split("\n") if text else (), first):
        try:
            message = json.loads(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise InvalidInputError(f"{doc!r} is not a chat: line {number} is not a JSON object")
        messages.append(message)
    return messages


class ChatWrites(Content, Generic[R]):
    """A chat, for immediate use or for a transaction, as its branch is."""

    __slots__ = ("branch",)
    branch: BranchWrites[R]
    """For all that chats share with other documents: log, tags, merge, reset."""

    def _sibling(self, name: str) -> Self:
        raise NotImplementedError

    def _at(self) -> At:
        return self.branch._at()

    @property
    def head(self) -> Snapshot:
        return self.branch.head

    def _head_if_made(self) -> Snapshot | None:
        try:
            head = self.head
        except NotFoundError:
            doc = self.branch.doc
            if [found.name for found in self._service.docs(doc, None, 1).items] == [doc]:
                raise  # the document is there, so the branch's name is wrong
            return None
        if head.kind != "text":
            raise InvalidInputError(f"{head.doc!r} is not a chat: it holds {head.kind}")
        return head

    def __len__(self) -> int:
        head = self._head_if_made()
        return head.measure("line") if head else 0

    def __bool__(self) -> bool:
        return True

    def messages(
        self, start: int = 0, stop: int | None = None, *, last: int | None = None
    ) -> list[dict[str, Any]]:
        """Those from `start` up to `stop`, or else the `last` so many, or as many as there are."""
        start, stop = check_range(start, stop, None)
        if last is not None and (start or stop is not None):
            raise InvalidInputError("give either a range or `last`")
        head = self._head_if_made()
        if head is None:
            if start or stop:
                raise InvalidInputError(
                    f"offset {start or stop} is out of range: the chat is empty"
                )
            return []
        if last is not None:
            start = max(head.measure("line") - check_count(last, "last"), 0)
        return from_lines(head.read(start, stop, unit="line"), head.doc, start)

    def append(self, messages: Iterable[Message], **options: Unpack[WriteOptions]) -> R:
        expect, note, key = split_options(**options)
        doc, name, lines = self.branch.doc, self.branch.name, to_lines(messages)
        op = ops.Append(doc, name, expect, note, content=lines, kind="text", create=True, line=True)
        return self.branch._submit([op], key)

    def replace(
        self, start: int, stop: int, messages: Iterable[Message], **options: Unpack[WriteOptions]
    ) -> R:
        """Puts `messages` in place of those from `start` up to `stop`."""
        if check_count(start, "start") > check_count(stop, "stop"):
            raise InvalidInputError(f"start {start} is after stop {stop}")
        return self.branch.edit([(start, stop - start, to_lines(messages))], unit="line", **options)

    def fork(
        self, name: str, *, messages: int | None = None, **options: Unpack[WriteOptions]
    ) -> Self:
        """A new branch of the conversation, with all of it or its first so many `messages`."""
        if messages is None:
            self.branch.fork(name, **options)
        else:
            expect, note, key = split_options(**options)
            doc, source = self.branch.doc, self.branch.name
            fork = ops.Fork(doc, source, expect, name=name)
            start = ops.Span(doc, source, 0, check_count(messages, "messages"), "line")
            self.branch._submit([fork, ops.Write(doc, name, None, note, content=start)], key)
        return self._sibling(name)

    def __repr__(self) -> str:
        return f"<Chat {self.branch.name!r} of {self.branch.doc!r}>"


class Chat(ChatWrites[Snapshot]):
    """Messages are the unit, each kept exactly. No call reads more of them than it returns."""

    __slots__ = ()
    branch: Branch

    def __init__(self, service: Service, doc: str, branch: str) -> None:
        self._service = service
        self.branch = Branch(service, check_name(doc), check_ref_name(branch))

    def _sibling(self, name: str) -> Self:
        return type(self)(self._service, self.branch.doc, name)
