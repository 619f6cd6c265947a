"""uvicorn's HTTP, with the bounds that it lacks: on a request's head, and on a peer that stalls."""

import asyncio
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hropedb import limits
from hropedb.errors import HropeError, InvalidInputError
from hropedb.protocol import wire
from hropedb_server import problems
from hropedb_server.http.call import ARRIVED


class BoundedHttp(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._worker = self.app_state["worker"]
        self._kept_bytes = 0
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
        """Feeds the parser no more at a time than it may keep, as a head or as trailers."""
        super().data_received(b"")  # which stops the timer of an idle connection
        while data and not self.transport.is_closing():
            if (room := limits.HEADER_BYTES.most - self._kept_bytes) <= 0:
                self._refuse(problems.with_status(limits.HEADER_BYTES.error(), 431))
                return
            piece, data = data[:room], data[room:]
            self._kept_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self._refuse(InvalidInputError("that is not an HTTP request"))

    def _without_upgrade(self) -> bytes:
        """The head again, for a new parser. The old one skips the body of an offer to upgrade.

        Java's client and `curl --http2` make that offer, and would store an empty document.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(InvalidInputError("this is not a proxy"))
        self.parser = httptools.HttpRequestParser(self)
        fields = (b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, b"".join(fields))

    def on_headers_complete(self) -> None:
        self._kept_bytes = 0
        if not self.parser.should_upgrade():
            self._idle_since = None
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._kept_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._kept_bytes = 0
        if not self.parser.should_upgrade():
            self.scope[ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = None if self.pipeline else time.monotonic()
        super().on_response_complete()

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
