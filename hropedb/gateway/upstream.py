"""Sends a request to the replicas, one after another, until one takes it. Runs on the event loop.

A request goes on to the next replica only when the last has surely stopped working on it.

The client is aiohttp, since httpx spends several times as much CPU on each request and each event.
"""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from hropedb.engines.connection import (
    BUSY_STATUSES,
    CONNECT_SECONDS,
    TIMED_OUT_STATUSES,
    StillRunningError,
)
from hropedb.errors import UnavailableError
from hropedb.gateway import headers, metrics
from hropedb.gateway.answers import AnswerReader
from hropedb.gateway.outgoing import Outgoing, with_salt
from hropedb.gateway.replicas import Ending, Replica, preference
from hropedb.gateway.settings import GatewaySettings

_log = logging.getLogger(__name__)

_NOT_RECEIVED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_HANG_UP_SECONDS = 1  # so soon, it is the engine that hangs up, and not a proxy that tires of it
_ERRORS_PER_REQUEST = 2  # a request that breaks engines must not break them all
_REFUSAL_BYTES = 1 << 20
_JSON = {"content-type": "application/json"}
_UNKNOWN_FIELD = re.compile(
    rb"unknown|unrecogni[sz]ed|unexpected|unsupported|extra|additional|not (?:permitted|allowed)",
    re.IGNORECASE,
)


class Reply:
    """One replica's answer. Read its `body`, which `reader` sees too, and then close it."""

    def __init__(
        self,
        replica: Replica,
        response: aiohttp.ClientResponse,
        outgoing: Outgoing,
        is_salted: bool,
    ) -> None:
        self.replica, self.is_salted = replica, is_salted
        self.status = response.status
        answered = {name.lower(): value for name, value in response.headers.items()}
        self.headers = headers.for_caller(answered, outgoing.forwards_key)
        self.reader = AnswerReader(headers.is_stream(self.headers), outgoing.is_recorded)
        self.refusal: bytes | None = None
        """The whole body, if the status is not one of success."""
        self.has_ended = self.is_broken = False
        self._response = response

    async def body(self) -> AsyncIterator[bytes]:
        if self.refusal is not None:
            yield self.refusal
            return
        try:
            async for piece in self._response.content.iter_any():
                self.reader.feed(piece)
                yield piece
        except (aiohttp.ClientError, TimeoutError) as error:
            self.is_broken = True
            raise UnavailableError("the engine stopped in mid-answer") from error
        self.reader.end()
        self.has_ended = True

    async def read_refusal(self) -> None:
        pieces = bytearray()
        try:
            async for piece in self.body():
                pieces += piece
                if len(pieces) > _REFUSAL_BYTES:
                    break
        except UnavailableError:
            pass  # the status says enough
        finally:
            self.close()
        self.refusal = bytes(pieces)

    def close(self) -> None:
        """Keeps the connection for another request only if the answer has ended."""
        self._response.release()

    @property
    def refuses_salt(self) -> bool:
        said = self.refusal if self.is_salted and self.status in (400, 422) else None
        return bool(said and b"cache_salt" in said and _UNKNOWN_FIELD.search(said))

    @property
    def ending(self) -> Ending:
        """A client may hang up as soon as it has the last event, and has then been served."""
        if self.refusal is not None:
            return (
                "refused" if self.status < 500 or self.status in (501, *BUSY_STATUSES) else "error"
            )
        if self.is_broken:
            return "failed"
        if self.reader.has_error:
            return "error"
        if self.reader.is_whole or self.status == 204:
            return "served"
        return "error" if self.has_ended else "abandoned"


class Upstream:
    """The operator's replicas. Nothing that a caller sends picks an address."""

    def __init__(self, settings: GatewaySettings) -> None:
        replicas = (Replica(url, settings.engine_cache_tokens) for url in settings.engines)
        self.replicas = list({replica.url: replica for replica in replicas}.values())
        for replica in self.replicas:
            metrics.HEALTHY.labels(replica.url).set(1)
            metrics.PROMPT_TOKENS.labels(replica.url)
            metrics.CACHED_TOKENS.labels(replica.url)
            metrics.FIRST_TOKEN_SECONDS.labels(replica.url)
        self._timeout_seconds = settings.engine_timeout
        seconds = settings.engine_timeout
        self._session = aiohttp.ClientSession(
            # Idle connections go before the five seconds after which engines close them.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds),
            cookie_jar=aiohttp.DummyCookieJar(),  # or one caller's would go with the next request
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        )

    async def aclose(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def exchange(self, outgoing: Outgoing) -> AsyncIterator[Reply]:
        """The first answer that is a success, or else the last refusal.

        Leaving the block closes the engine's connection, which cancels its work. Raises
        `UnavailableError` if no replica answers, and `StillRunningError` if one takes too long.
        """
        refusal: Reply | None = None
        erring: list[Replica] = []
        only = outgoing.replica
        for replica in [only] if only else preference(self.replicas, outgoing.path):
            with replica.serving(outgoing.path) as new_steps:
                began, reply = time.monotonic(), None
                try:
                    reply = await self._ask(replica, outgoing, began)
                finally:
                    if reply is None or reply.refusal is not None:
                        replica.forget(new_steps)
                if reply is None:
                    continue
                if reply.refusal is None:
                    for other in erring:  # so it was not the request's fault
                        other.judge("failed")
                    try:
                        yield reply
                    finally:
                        _conclude(reply, outgoing, began)
                        reply.close()
                    return
            _conclude(refusal := reply, outgoing, began)
            if reply.ending == "error":
                erring.append(replica)
            elif reply.status not in BUSY_STATUSES:
                break
            if len(erring) == _ERRORS_PER_REQUEST:
                break
        if refusal is None:
            raise UnavailableError("no engine answers")
        yield refusal

    async def _ask(self, replica: Replica, outgoing: Outgoing, began: float) -> Reply | None:
        """The replica's answer, or None if it has failed and another may be asked."""
        try:
            async with asyncio.timeout(self._timeout_seconds):  # for writing too
                reply = await self._negotiate(replica, outgoing)
        except (aiohttp.ClientError, TimeoutError) as error:
            _note(replica, "failed", type(error).__name__)
            if isinstance(error, _NOT_RECEIVED):
                return None
            if isinstance(error, TimeoutError):
                raise StillRunningError(
                    f"the engine sent nothing for {self._timeout_seconds:g} s: see --engine-timeout"
                ) from error
            if time.monotonic() - began < _HANG_UP_SECONDS:
                return None
            raise StillRunningError("the engine's connection broke before it answered") from error
        except asyncio.CancelledError:
            _note(replica, "abandoned")
            raise
        if reply.status in TIMED_OUT_STATUSES:
            _note(replica, "failed", reply.status)
            raise StillRunningError(f"the engine, or a proxy before it, answered {reply.status}")
        is_our_key = reply.status in (401, 403) and not outgoing.forwards_key
        if is_our_key or reply.status == 502:  # the operator's to mend, not the caller's
            _note(replica, "failed", reply.status)
            return None
        return reply

    async def _negotiate(self, replica: Replica, outgoing: Outgoing) -> Reply:
        """Learns from refusals where the replica's API lies, and whether it takes a salt.

        It concludes either only from a success, so no caller's bad request can mislead it.
        """
        takes_salt = replica.takes_salt.get(outgoing.route)
        salts = outgoing.salt is not None and takes_salt is not False
        first: Reply | None = None
        for base in replica.address.bases:
            reply = await self._send(replica, base, outgoing, salts)
            if takes_salt is None and reply.refuses_salt:
                reply = await self._send(replica, base, outgoing, False)
            if reply.refusal is None:
                replica.address.settle(base)
                if salts and takes_salt is None:
                    replica.note_salt(outgoing.route, reply.is_salted)
            if reply.status not in (404, 405):
                return reply
            first = first or reply
        return first or reply

    async def _send(self, replica: Replica, base: str, outgoing: Outgoing, salts: bool) -> Reply:
        content = outgoing.content
        if salts and content and outgoing.salt:
            content = with_salt(content, outgoing.salt)
        query = outgoing.query and f"?{outgoing.query}"
        response = await self._session.request(
            outgoing.method,
            URL(f"{URL(base)}{outgoing.route}{query}", encoded=True),
            headers=outgoing.headers | ({} if content is None else _JSON),
            data=content,
            allow_redirects=False,
        )
        reply = Reply(replica, response, outgoing, salts)
        if not 200 <= response.status < 300:
            await reply.read_refusal()
        return reply


def _conclude(reply: Reply, outgoing: Outgoing, began: float) -> None:
    """Judges the replica by the request's end, and counts its tokens."""
    replica, reader, ending = reply.replica, reply.reader, reply.ending
    if ending == "abandoned" and reader.first_token_at is not None:
        metrics.REQUESTS.labels(replica.url, ending).inc()
        replica.judge("served")  # as far as the caller cared to listen
    elif outgoing.content is not None or ending in ("error", "failed"):
        _note(replica, ending, reply.status)  # a dead engine may still list its models
    if reader.first_token_at is not None:
        metrics.FIRST_TOKEN_SECONDS.labels(replica.url).observe(reader.first_token_at - began)
    if reader.usage and outgoing.method == "POST" and not outgoing.route.endswith("_tokens"):
        metrics.PROMPT_TOKENS.labels(replica.url).inc(reader.usage.prompt_tokens)
        metrics.CACHED_TOKENS.labels(replica.url).inc(reader.usage.cached_tokens or 0)


def _note(replica: Replica, ending: Ending, cause: object = None) -> None:
    replica.judge(ending)
    metrics.REQUESTS.labels(replica.url, ending).inc()
    if ending in ("error", "failed"):
        _log.warning("engine_failed", extra={"fields": {"engine": replica.url, "cause": cause}})
