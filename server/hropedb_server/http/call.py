"""One request, as a route sees it."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

import msgpack
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope

from hropedb import limits
from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.protocol import wire
from hropedb.protocol.checks import check_key
from hropedb.protocol.operations import Operation
from hropedb.protocol.validation import parse_json, parse_msgpack
from hropedb.sdk.database import Database
from hropedb.storage.records import Record
from hropedb_server.auth.scoped import Scoped
from hropedb_server.auth.tokens import Token
from hropedb_server.background.thread_pool import busy
from hropedb_server.problems import with_status
from hropedb_server.worker import Worker

T = TypeVar("T")

ARRIVED = "hropedb.arrived"
"""In the scope of a request whose whole body is here, so that reading it can't stall."""

IF_NONE_MATCH = {"If-None-Match": "ETags that the caller has. 304 if the snapshot is one of them."}

_MSGPACK_NAMES = (wire.MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
_INFLATED_PIECE_BYTES = 1 << 20
_SMALL_BODY_BYTES = 64 << 10
_REPORT_SWELLING = 16  # four bytes of a token become an int in a list, and then digits


class Call:
    """`service` and `db` reach only what `token` may. They block, so use them in a thread."""

    token: Token
    doc: str
    """The name that ends the path, if the route has one. The token has the route's right to it."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.worker: Worker = scope["state"]["worker"]
        self.method: str = scope["method"]
        self.headers: dict[str, str] = {
            n.decode(): v.decode("latin-1") for n, v in scope["headers"]
        }
        self.held_bytes = 0
        self._scope, self._receive = scope, receive

    @property
    def service(self) -> Scoped:
        return Scoped(self.worker.store, self.token, self.worker.upkeep.gc_process.attached)

    @property
    def db(self) -> Database:
        return Database(self.service)

    @property
    def path(self) -> str:
        """Decoded."""
        return str(self._scope["path"])

    @property
    def query_string(self) -> bytes:
        return bytes(self._scope["query_string"])

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def is_small(self) -> bool:
        return self.held_bytes <= _SMALL_BODY_BYTES

    @property
    def idempotency_key(self) -> str | None:
        key = self.headers.get("idempotency-key")
        return check_key(key and unquote(key, errors="surrogateescape"))

    def has_etag(self, etag: str) -> bool:
        """Whether If-None-Match says that the caller has it already."""
        etags = self.headers.get("if-none-match", "")
        return bool(etags) and (etags.strip() == "*" or etag in re.split(r'[\s",]+', etags))

    def hold(self, size_bytes: int) -> None:
        """Counts memory against the worker's buffer, until the call ends or gives it back."""
        with self.worker.holding:
            most, mine = self.worker.settings.buffer_bytes, self.held_bytes + size_bytes
            others = self.worker.held_bytes - self.held_bytes
            # The smallest bodies always get in, and so do the largest when little else is here.
            if mine + others > most and mine > _SMALL_BODY_BYTES and others > most // 8:
                raise busy("large requests are in progress")
            self.held_bytes += size_bytes
            self.worker.held_bytes += size_bytes

    def release(self, keep_bytes: int = 0) -> None:
        if self.held_bytes != keep_bytes:
            with self.worker.holding:
                self.worker.held_bytes -= self.held_bytes - keep_bytes
                self.held_bytes = keep_bytes

    def _hold_report(self, size_bytes: int) -> None:
        limits.CONFLICT_BYTES.check(size_bytes)
        self.hold(_REPORT_SWELLING * size_bytes)

    def chunks(self, limit: limits.Limit | None) -> AsyncIterator[bytes]:
        """The body as it arrives. One that says it is too long is refused before any is read."""
        encoding = self.headers.get("content-encoding", "identity").strip().lower()
        if encoding in ("gzip", "x-gzip"):
            return _inflated(self._received(limits.BODY_BYTES))
        if encoding != "identity":
            refusal = InvalidInputError(f"a body's Content-Encoding is gzip, not {encoding!r:.40}")
            raise with_status(refusal, 415, {"accept-encoding": "gzip"})
        return self._received(limit)

    async def _received(self, limit: limits.Limit | None) -> AsyncIterator[bytes]:
        if limit:
            limit.check(int(self.headers.get("content-length", 0)))
        size, is_more = 0, True
        while is_more:
            message = await (self._receive() if ARRIVED in self._scope else self._wait_for_more())
            if message["type"] != "http.request":
                raise ClientDisconnect
            size, is_more = size + len(message["body"]), message["more_body"]
            if limit and size > limit.most:
                raise limit.error()
            yield message["body"]

    async def _wait_for_more(self) -> Message:
        try:
            async with asyncio.timeout(self.worker.settings.stall_seconds):
                return await self._receive()
        except TimeoutError:
            stalled = UnavailableError("the body stopped arriving")
            raise with_status(stalled, 408, {"connection": "close"}) from None

    async def read(self) -> bytes:
        """The whole body, within `body_bytes`."""
        chunks = []
        async for chunk in self.chunks(limits.BODY_BYTES):
            self.hold(len(chunk))
            chunks.append(chunk)
        return b"".join(chunks)

    async def data(self, check: Callable[[Any], T] | None = None) -> Any:
        """The body, decoded from JSON or msgpack, and passed through `check`."""
        is_packed = self.media_type in _MSGPACK_NAMES
        parse, body = parse_msgpack if is_packed else parse_json, await self.read()
        self.hold(3 * len(body))  # for what it becomes
        return await self.compute(lambda: check(parse(body)) if check else parse(body))

    async def compute(self, work: Callable[[], T]) -> T:
        """For work that grows with the body: large bodies take turns, away from the event loop."""
        return work() if self.is_small else await self.worker.parsing.run(work)

    async def commit(self, operations: Sequence[Operation]) -> list[Record | None]:
        """Checks access, and joins the next shared commit. Long content is staged first."""
        asked = operations, self.idempotency_key, self._hold_report
        if request := await self.compute(lambda: self.service.request(*asked)):
            return await self.worker.commits.commit(request)
        return await self.worker.uploads.run(self.service.commit, *asked)

    def reply(self, data: object, status: int = 200, etag: str | None = None) -> Response:
        """JSON, or msgpack for a caller who accepts it. None is an answer with no content."""
        if data is None:
            return Response(status_code=204)
        if "msgpack" in self.headers.get("accept", ""):
            # An integer in `meta` may be too large for msgpack.
            body = msgpack.packb(data, default=str, unicode_errors="replace", buf_size=1024)
            response = Response(body, status, None, wire.MSGPACK)
        else:
            body = wire.dumps(data).encode(errors="backslashreplace")  # JSON's own escape
            response = Response(body, status, None, "application/json")
        if etag:
            response.raw_headers.append((b"etag", b'"%b"' % etag.encode()))
        return response


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Undoes gzip a piece at a time, up to `body_bytes`. Members may follow each other."""
    inflater, size = zlib.decompressobj(wbits=31), 0
    try:
        async for rest in chunks:
            piece = b""
            while rest or (len(piece) == _INFLATED_PIECE_BYTES and not inflater.eof):
                if inflater.eof:
                    inflater = zlib.decompressobj(wbits=31)
                piece = inflater.decompress(rest, _INFLATED_PIECE_BYTES)
                if (size := size + len(piece)) > limits.BODY_BYTES.most:
                    raise limits.BODY_BYTES.error()
                rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                yield piece
                await asyncio.sleep(0)
    except zlib.error as error:
        raise InvalidInputError(f"the body is not gzip: {error}") from None
    if not inflater.eof:
        raise InvalidInputError("the body is not gzip, or is cut short")


async def disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
