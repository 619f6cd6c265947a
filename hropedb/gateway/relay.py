"""Lays a request out, sends it to the right replica, and hands the answer back as it comes."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import httpx

from hropedb.engines.connection import BUSY_STATUSES, TIMEOUT, engine_address, key_headers
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.gateway.batches import Batcher
from hropedb.gateway.chat import Chat
from hropedb.gateway.replicas import Replica, Step, preference
from hropedb.planner import OnlinePlanner

if TYPE_CHECKING:
    from hropedb.sdk.database import Database

_log = logging.getLogger(__name__)

_RELAYED_HEADERS = ("content-type", "retry-after", "x-request-id")
_FIRST_OBJECT = re.compile(rb"(?:\A\s*|^data: ?)\{(?=\s*\")", re.MULTILINE)
_SEARCHED_BYTES = 4096


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]


class Gateway:
    """The operator's engines. Nothing that a caller sends picks an address, a key or a header."""

    def __init__(
        self,
        engines: Sequence[str],
        *,
        key: str | None = None,
        cache_tokens: int = 1_000_000,
        tokenizer: Tokenizer | None = None,
    ) -> None:
        if not engines or cache_tokens < 1:
            raise InvalidInputError("a gateway needs an engine with room for at least one token")
        urls = dict.fromkeys(map(engine_address, engines))
        self._replicas = [Replica(url, cache_tokens) for url in urls]
        self._batcher = Batcher(OnlinePlanner(capacity=cache_tokens * len(urls)))
        self._tokenizer = tokenizer
        self._headers = key_headers(key) | {"Content-Type": "application/json"}
        # A bare transport, since a client would pass one caller's cookies on with the next request.
        # Idle connections go before the five seconds after which engines close them.
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=64, keepalive_expiry=2
        )
        self._transport = httpx.AsyncHTTPTransport(limits=limits)

    async def aclose(self) -> None:
        await self._transport.aclose()

    @asynccontextmanager
    async def chat(self, body: object, db: "Database", scope: str) -> AsyncIterator[Answer]:
        """Leaving the block closes the engine's connection, which cancels its work."""
        chat = await asyncio.to_thread(Chat, body, db, scope, self._tokenizer)
        deadline = asyncio.get_running_loop().time() + chat.options.wait_ms / 1000
        tool_order = await self._batcher.order(chat.tools, deadline)
        documents = await asyncio.to_thread(chat.documents, tool_order)
        document_order = await self._batcher.order(documents, deadline)
        content, path, placement = await asyncio.to_thread(chat.finish, document_order)
        async with self._exchange("POST", "/v1/chat/completions", content, path) as answer:
            if placement is not None and answer.status == 200:
                answer = answer._replace(body=_with_field(answer.body, placement))
            yield answer

    @asynccontextmanager
    async def models(self) -> AsyncIterator[Answer]:
        async with self._exchange("GET", "/v1/models", None, []) as answer:
            yield answer

    @asynccontextmanager
    async def _exchange(
        self, method: str, route: str, content: bytes | None, path: list[Step]
    ) -> AsyncIterator[Answer]:
        """Tries each replica until one takes the request. If none does, a busy one's no stands."""
        refusal: Answer | None = None
        for replica in preference(self._replicas, path):
            request = httpx.Request(
                method,
                replica.url + route,
                content=content,
                headers=self._headers,
                extensions={"timeout": TIMEOUT.as_dict()},
            )
            with replica.serving(path):
                try:
                    response = await self._transport.handle_async_request(request)
                except httpx.TransportError as error:
                    _note_trouble(replica, type(error).__name__)
                    continue
                try:
                    status = response.status_code
                    headers = {
                        n: response.headers[n] for n in _RELAYED_HEADERS if n in response.headers
                    }
                    if status in (401, 403, 502, 504):  # the operator's to mend, not the caller's
                        _note_trouble(replica, status)
                    elif status in BUSY_STATUSES:
                        refusal = Answer(status, headers, _once(await _whole(response)))
                    else:
                        yield Answer(status, headers, _streamed(response, replica))
                        return
                finally:
                    await response.aclose()
        if refusal is None:
            raise UnavailableError("no engine answers")
        yield refusal


def _note_trouble(replica: Replica, cause: object) -> None:
    replica.failed()
    _log.warning("engine_failed", extra={"fields": {"engine": replica.url, "cause": cause}})


async def _streamed(response: httpx.Response, replica: Replica) -> AsyncIterator[bytes]:
    try:
        async for received in response.aiter_bytes():
            yield received
    except httpx.RequestError as error:
        _note_trouble(replica, type(error).__name__)
        raise UnavailableError("the engine stopped in mid-answer") from error


async def _whole(response: httpx.Response) -> bytes:
    try:
        return await response.aread()
    except httpx.RequestError:
        return b""


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


async def _with_field(body: AsyncIterator[bytes], value: dict[str, Any]) -> AsyncIterator[bytes]:
    """Adds `hropedb` to a JSON answer, or to a stream's first event, and touches nothing else."""
    start = b""
    async for received in body:
        start += received
        if found := _FIRST_OBJECT.search(start):
            field = f'"hropedb":{json.dumps(value)},'.encode()
            start = start[: found.end()] + field + start[found.end() :]
        if found or len(start) > _SEARCHED_BYTES:
            break
    yield start
    async for received in body:
        yield received
