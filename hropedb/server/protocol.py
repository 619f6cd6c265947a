"""uvicorn's HTTP, with the bounds that it lacks: on a request's head, and on a peer that stalls."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hropedb import limits
from hropedb.errors import HropeError, InvalidInputError
from hropedb.sdk.remote import wire
from hropedb.server import problems


class BoundedHttp(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._worker = self.app_state["worker"]
        self._head_bytes: int | None = 0  # None while a body is read
        self._idle_since: float | None = time.monotonic()
        self._unsent_bytes = 0
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        """Drops a peer that takes too long over a head, or has stopped reading its answer."""
        stall_seconds = self._worker.settings.stall_seconds
        before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size()
        self._watchdog = self.loop.call_later(stall_seconds, self._watch)
        if self._unsent_bytes:
            is_stalled = self._unsent_bytes == before
        else:
            is_stalled = time.monotonic() - (self._idle_since or float("inf")) > stall_seconds
        if is_stalled:
            self.transport.abort()

    def resume_writing(self) -> None:
        self._unsent_bytes = 0
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        most = limits.HEADER_BYTES.most
        if self._head_bytes is None or self._head_bytes + len(data) <= most:
            self._feed(data)
            return
        room, cycle = most - self._head_bytes, self.cycle
        self._feed(data[:room])
        if self.transport.is_closing():
            return
        if self.cycle is cycle:
            self._refuse(problems.with_status(limits.HEADER_BYTES.error(), 431))
        else:
            self.data_received(data[room:])

    def _feed(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = self._idle_since = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = None if self.pipeline else time.monotonic()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(InvalidInputError("that is not an HTTP request"))

    def _refuse(self, error: HropeError) -> None:
        document: Any = problems.problem(error)
        body = wire.dumps(document)
        self.transport.write(
            f"HTTP/1.1 {document['status']} {document['title']}\r\n"
            f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n"
            f"connection: close\r\n\r\n{body}".encode()
        )
        self.transport.close()

    def shutdown(self) -> None:
        self._worker.drain()
        super().shutdown()
