"""Reading content."""

import asyncio
import re
from collections.abc import Iterator
from typing import get_args

import msgpack
from pydantic import Field
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hropedb.errors import HropeError, InvalidInputError
from hropedb.protocol import codec, wire
from hropedb.protocol.service import At, Stream
from hropedb.protocol.times import decode_time
from hropedb.rope.content import Unit
from hropedb.storage.records import Record
from hropedb.versioning.streaming import CHUNK_BYTES
from hropedb_server.background.thread_pool import ThreadPool
from hropedb_server.http import schemas
from hropedb_server.http.call import IF_NONE_MATCH, Call, disconnection
from hropedb_server.http.routing import Routes
from hropedb_server.http.uploads import MEDIA_TYPES
from hropedb_server.problems import problem, with_status

routes = Routes("Documents")

_RANGE = re.compile(r"bytes=\s*(\d{0,19})-(\d{0,19})", re.IGNORECASE | re.ASCII)
_CONDITIONS = IF_NONE_MATCH | {
    "Range": "One range of bytes. Ignored with `start` or `stop`.",
    "If-Range": "The ETag for which `Range` is meant.",
}


class CheckoutQuery(schemas.Query):
    at: str | None = Field(None, description="A branch, a tag, an id, or 8 or more of its digits.")
    branch: str | None = Field(None, description="Another name for `at`. The default is main.")
    as_of: schemas.Time | None = Field(None, description="What the branch held at this time.")
    path: str | None = Field(None, description="Only this file of a tree.")
    start: schemas.Count = 0
    stop: schemas.Count | None = None
    unit: str | None = Field(
        None,
        description="raw is bytes that may split an item.",
        json_schema_extra={"enum": [*get_args(Unit), "raw"]},
    )

    def locate(self, doc: str) -> At:
        if self.at is not None and self.branch is not None:
            raise InvalidInputError("give either `at` or `branch`")
        ref = next((ref for ref in (self.at, self.branch) if ref is not None), "main")
        return At(doc, ref, decode_time(self.as_of, "as_of"))


@routes.add(
    "GET",
    "/v1/docs/{doc}",
    "read",
    answers=[*MEDIA_TYPES.values(), wire.PIECES],
    statuses=(200, 206, 304),
    headers=_CONDITIONS,
)
def checkout(call: Call, query: CheckoutQuery) -> Response:
    """Read a snapshot's content, streamed.

    The ETag is the snapshot's id. Text is UTF-8, and tokens are 32-bit little-endian integers.
    """
    at, part, headers = query.locate(call.doc), (query.start, query.stop, query.unit), {}
    is_whole = part[:2] == (0, None)
    if "if-none-match" in call.headers or "range" in call.headers:
        record = call.service.resolve(at)
        at = At(at.doc, record.id)
        if call.has_etag(record.id):
            return Response(status_code=304, headers=_headers(record))
        size = record.size_bytes if query.path is None else _file_size(call, at, query.path)
        if is_whole and (asked := _asked_range(call, record, size)):
            part = (asked.start, asked.stop, "raw")
            headers["content-range"] = f"bytes {asked.start}-{asked[-1]}/{size}"
    stream = call.service.stream(at, *part, query.path)
    status = 206 if headers else 200
    headers |= _headers(stream.record)
    if call.headers.get("accept") == wire.PIECES:
        headers["content-type"], chunks = wire.PIECES, _in_pieces(stream)
    else:
        headers["content-type"], chunks = MEDIA_TYPES[stream.record.kind], stream.chunks
        headers["content-length"] = str(stream.size_bytes)
    return streamed(call, stream, chunks, status, headers)


def streamed(
    call: Call, stream: Stream, chunks: Iterator[bytes], status: int, headers: dict[str, str]
) -> Response:
    if stream.size_bytes <= CHUNK_BYTES:
        return Response(b"".join(chunks), status, headers)
    return _Download(stream, chunks, call.worker.quick, status, headers)


@routes.add("HEAD", "/v1/docs/{doc}", "read", statuses=(200, 206, 304), headers=_CONDITIONS)
def inspect_document(call: Call, query: CheckoutQuery) -> Response:
    """The headers of a checkout."""
    return checkout(call, query)


def _file_size(call: Call, at: At, path: str) -> int:
    call.service.stream(at, 0, 0, None, path).chunks.close()  # raises if there is no such file
    size_bytes: int = call.service.tree_files(at, path, True, None, 1).items[0].size_bytes
    return size_bytes


def _headers(record: Record) -> dict[str, str]:
    return {
        "etag": f'"{record.id}"',
        "accept-ranges": "bytes",
        "cache-control": "private, no-cache",
        "vary": "Accept",
    }


def _asked_range(call: Call, record: Record, size: int) -> range | None:
    """As RFC 9110 allows, a Range that is not one plain range is ignored."""
    found = _RANGE.fullmatch(call.headers.get("range", ""))
    if not found or call.headers.get("if-range", record.id).strip('"') != record.id:
        return None
    first, last = (int(number) if number else None for number in found.groups())
    if first is None:
        if last is None or (last and not size):
            return None
        asked = range(max(size - last, 0), size)
    elif last is not None and last < first:
        return None
    else:
        asked = range(first, size if last is None else min(last + 1, size))
    if not asked:
        beyond = InvalidInputError(f"that Range is outside the content's {size:,} bytes")
        raise with_status(beyond, 416, {"content-range": f"bytes */{size}"})
    return asked


def _in_pieces(stream: Stream) -> Iterator[bytes]:
    """With the snapshot first, and with a way to say why the rest did not come."""
    pack = msgpack.Packer(buf_size=1024).pack
    head = {"snapshot": codec.encode(stream.record), "size_bytes": stream.size_bytes}
    yield pack(wire.dumps(head))
    try:
        yield from map(pack, stream.chunks)
        yield pack(None)
    except HropeError as error:
        yield pack(wire.dumps(problem(error)))


class _Download(Response):
    """Holds no thread while the caller reads, and stops as soon as the caller goes."""

    def __init__(
        self,
        stream: Stream,
        chunks: Iterator[bytes],
        pool: ThreadPool,
        status: int,
        headers: dict[str, str],
    ) -> None:
        self.status_code, self._stream, self._chunks, self._pool = status, stream, chunks, pool
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        leaving = asyncio.create_task(disconnection(receive))
        try:
            await send(
                {
                    "type": "http.response.start",
                    "status": self.status_code,
                    "headers": self.raw_headers,
                }
            )
            while scope["method"] != "HEAD" and not leaving.done():
                if (chunk := await self._pool.run_admitted(next, self._chunks, None)) is None:
                    break
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            leaving.cancel()
            await self._pool.run_admitted(self._stream.chunks.close)
