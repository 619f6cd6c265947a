"""A commit's large content and files, which follow its JSON in pieces."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgpack

from hropedb.errors import UnavailableError
from hropedb.protocol.wire import Json
from hropedb.rope.content import FLAT_TYPES, kind_of
from hropedb.rope.tree import RopeTree
from hropedb.sdk.remote.contents import large
from hropedb.versioning.commit import STAGED_FROM_LENGTH, read_pieces


class Attachments:
    def __init__(self) -> None:
        self.contents: list[Any] = []
        self._starts: dict[int, int] = {}
        self._begun: set[int] = set()

    def attach(self, content: Any) -> Json | None:
        if isinstance(content, RopeTree):
            if content.size_bytes < STAGED_FROM_LENGTH:
                return None
            stand_in = {"attached": content.kind, "kind": content.kind}
        elif isinstance(content, FLAT_TYPES) and len(content) >= STAGED_FROM_LENGTH:
            stand_in = {"attached": kind_of(content)}
        elif hasattr(content, "read"):
            stand_in = {"attached": "bytes"}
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
        if isinstance(content, (RopeTree, *FLAT_TYPES)) and (held := large(content)):
            return held.pieces()
        self._begun.add(id(content))
        return read_pieces(content)
