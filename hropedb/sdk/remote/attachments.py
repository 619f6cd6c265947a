"""A commit's large content and files, which follow its JSON in pieces."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgpack

from hropedb.errors import UnavailableError
from hropedb.protocol.operations import Operation
from hropedb.protocol.wire import Attachment
from hropedb.rope.content import FLAT_TYPES, kind_of
from hropedb.rope.tree import RopeTree
from hropedb.sdk.remote.contents import large
from hropedb.versioning.commit import read_pieces

_ATTACHED_FROM_LENGTH = 16 << 10
"""Shorter content costs less inside the JSON than a chunked request does."""


class Attachments:
    def __init__(self) -> None:
        self.contents: list[Any] = []
        self._starts: dict[int, int] = {}
        self._begun: set[int] = set()

    def attach(self, op: Operation) -> Operation:
        """`op`, with an `Attachment` in place of each content that is to follow the JSON."""
        stand_ins: Any = {n: a for n in op.content_fields if (a := self._add(getattr(op, n)))}
        return replace(op, **stand_ins) if stand_ins else op

    def _add(self, content: Any) -> Attachment | None:
        if isinstance(content, RopeTree) and content.size_bytes >= _ATTACHED_FROM_LENGTH:
            stand_in = Attachment(content.kind, content.kind)
        elif isinstance(content, FLAT_TYPES) and len(content) >= _ATTACHED_FROM_LENGTH:
            stand_in = Attachment(kind_of(content))
        elif hasattr(content, "read") and not isinstance(content, RopeTree):
            stand_in = Attachment("bytes")
            with suppress(AttributeError, OSError):
                if content.seekable():
                    self._starts[id(content)] = content.tell()
        else:
            return None
        self.contents.append(content)
        return stand_in

    def body(self, head: str) -> Iterator[bytes]:
        """For one try. A later one takes files up where the first found them."""
        for content in self.contents:
            if id(content) in self._begun:
                if id(content) not in self._starts:
                    raise UnavailableError(
                        "the upload was interrupted, and may have landed. It was not tried again, "
                        "because its file can't be read twice"
                    )
                content.seek(self._starts[id(content)])
        return self._frames(head)

    def _frames(self, head: str) -> Iterator[bytes]:
        yield msgpack.packb(head)
        for content in self.contents:
            yield from map(msgpack.packb, self._pieces(content))
            yield msgpack.packb(None)

    def _pieces(self, content: Any) -> Iterator[bytes]:
        if isinstance(content, (RopeTree, *FLAT_TYPES)) and (held := large(content, 0)):
            return held.pieces()
        self._begun.add(id(content))
        return read_pieces(content)
