"""Content of any size, from a request into the store. A thread is used only once bytes are here."""

import codecs
import re
from collections.abc import AsyncIterator
from typing import Any, Self

import msgpack

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol import wire
from hropedb.rope.content import Kind, decode, flatten, utf8
from hropedb.rope.tree import RopeTree
from hropedb.storage.upload import STEP_BYTES, Upload
from hropedb.versioning.commit import STAGED_FROM_LENGTH
from hropedb_server.http.call import Call
from hropedb_server.problems import with_status

MEDIA_TYPES: dict[Kind, str] = {
    "text": "text/plain; charset=utf-8",
    "bytes": "application/octet-stream",
    "tokens": "application/x-token-ids",
}

_WRITE_BYTES = 1 << 20
_KEPT_BYTES = STEP_BYTES + 3 * _WRITE_BYTES  # an upload keeps a step, and the start of the next
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|jsonl|x-ndjson)")
_CHARSET = re.compile(r';\s*charset="?([^";\s]*)', re.IGNORECASE)
_KNOWN_CHARSET = re.compile(
    r"utf-?(16|32)(-?[lb]e)?|iso-8859-([1-9]|1[013-6])|latin-?1|windows-125[0-8]|koi8-[ru]"
    r"|shift_jis|euc-(jp|kr)|gb(k|2312|18030)|big5"
)


def raw_body(call: Call) -> tuple[Kind, AsyncIterator[bytes]]:
    """The kind that the Content-Type says, and the body, in UTF-8 if it is text."""
    chunks = call.chunks(limits.DOCUMENT_BYTES)
    if not _TEXT.fullmatch(call.media_type):
        return "tokens" if call.media_type == MEDIA_TYPES["tokens"] else "bytes", chunks
    found = _CHARSET.search(call.headers["content-type"])
    if not found or (charset := found[1].lower()) in ("utf-8", "utf8", "us-ascii"):
        return "text", chunks
    if not _KNOWN_CHARSET.fullmatch(charset):
        raise with_status(InvalidInputError(f"unknown charset {charset!r:.40}: send UTF-8"), 415)
    return "text", _transcoded(chunks, charset)


async def _transcoded(chunks: AsyncIterator[bytes], charset: str) -> AsyncIterator[bytes]:
    decoder = codecs.getincrementaldecoder(re.sub(r"^utf-?(..)-?", r"utf_\1_", charset))()
    try:
        async for chunk in chunks:
            yield utf8(decoder.decode(chunk))
        yield utf8(decoder.decode(b"", final=True))
    except UnicodeError:
        raise InvalidInputError(f"the body is not valid {charset}") from None


class Pieces:
    """A body of the type `wire.PIECES`: JSON, and then some contents."""

    def __init__(self, call: Call) -> None:
        self._call, self._chunks = call, call.chunks(None)
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=limits.BODY_BYTES.most + _WRITE_BYTES, max_array_len=0, max_map_len=0
        )

    async def _next(self, *kinds: type) -> Any:
        """The call holds a value's bytes while it is incomplete."""
        held_bytes = self._call.held_bytes
        try:
            while (value := next(self._unpacker, self)) is self:
                chunk = await anext(self._chunks)
                self._call.hold(len(chunk))
                self._unpacker.feed(chunk)
        except msgpack.BufferFull:
            raise limits.BODY_BYTES.error() from None
        except (StopAsyncIteration, ValueError):
            value = self
        if not isinstance(value, kinds):
            raise InvalidInputError(f"the body is not {wire.PIECES}, or is cut short")
        self._call.release(held_bytes)
        return value

    async def head(self) -> str:
        text: str = await self._next(str)
        limits.BODY_BYTES.check(len(text))
        self._call.hold(len(text))
        return text

    async def content(self) -> AsyncIterator[bytes]:
        while (piece := await self._next(bytes, type(None))) is not None:
            yield piece


class Uploads:
    """Those of one request. Leave the block after the commit, or instead of one."""

    def __init__(self, call: Call) -> None:
        self._call, self._run = call, call.worker.uploads.run_admitted
        self._open: list[Upload] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for upload in self._open:
            await self._run(upload.close)

    async def receive(
        self,
        chunks: AsyncIterator[bytes],
        doc: str,
        given: Kind,
        asked: Kind | None = None,
        made: Kind | None = None,
    ) -> Any:
        """Small content as a value, and the rest staged. The kinds are `Committer.upload`'s."""
        call, waiting, upload, counted_bytes = self._call, bytearray(), None, 0
        async for chunk in chunks:
            waiting += chunk
            if counted_bytes < _KEPT_BYTES:
                call.hold(len(chunk))
                counted_bytes += len(chunk)
            if upload is None and len(waiting) >= STAGED_FROM_LENGTH:
                upload = await self._run(call.service.upload, doc, given, asked, made)
                self._open.append(upload)
            if upload and len(waiting) >= _WRITE_BYTES:
                await self._run(upload.write, bytes(waiting))
                waiting.clear()
        if upload is None:
            limits.BODY_BYTES.check(call.held_bytes)
            return _value(bytes(waiting), "bytes" if asked == "bytes" else given)
        await self._run(upload.write, bytes(waiting))
        staged = await self._run(upload.finish)
        if call.held_bytes > 2 * STEP_BYTES:
            staged = await self._run(upload.flush, staged)
            call.release(call.held_bytes - counted_bytes)
        return staged


def _value(data: bytes, kind: Kind) -> Any:
    try:
        return flatten(decode(data, kind))
    except ValueError:
        return RopeTree.build(kind, data)  # which says what is wrong, in the store's words
