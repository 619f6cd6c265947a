"""Prepares a request, has a replica answer it, and hands the answer back as it comes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError, NotFoundError, UnavailableError
from hropedb.gateway import headers, metrics
from hropedb.gateway.answers import with_member
from hropedb.gateway.batches import Batcher
from hropedb.gateway.chat import Chat, check_messages
from hropedb.gateway.error_forms import error_event
from hropedb.gateway.outgoing import Incoming, Outgoing, serialise, tenant_salt
from hropedb.gateway.replicas import prompt_steps
from hropedb.gateway.rewrite import Rewrite, Rewriter, RewriteRefusedError
from hropedb.gateway.settings import GatewaySettings
from hropedb.gateway.tool_schemas import ToolSpellings
from hropedb.gateway.upstream import Reply, Upstream
from hropedb.planner import OnlinePlanner
from hropedb.traffic.request import Json, Request

if TYPE_CHECKING:
    from hropedb.versioning.store import Store

_log = logging.getLogger(__name__)

_CHAT = "/chat/completions"
_PROMPT_ROUTES = {
    **{route: route for route in (_CHAT, "/completions", "/responses", "/messages")},
    "/messages/count_tokens": "/messages",
    "/responses/input_tokens": "/responses",
    "/responses/compact": "/responses",
}
"""The routes that take a prompt, each with the route whose form of request it has."""

_SMALL_BODY_BYTES = 256 << 10  # preparing one takes less time than handing it to a thread would


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]


@dataclass
class _Prepared:
    """A request that is ready to leave, with what was done to it."""

    outgoing: Outgoing
    notes: list[str] = field(default_factory=list)
    placement: Json | None = None
    """Where its `hropedb.documents` went."""


class Gateway:
    """The operator's engines, behind one address. Make and use it on one event loop."""

    def __init__(
        self, settings: GatewaySettings, store: "Store", tokenizer: Tokenizer | None = None
    ) -> None:
        self._settings, self._tokenizer = settings, tokenizer
        self._upstream = Upstream(settings)
        capacity = settings.engine_cache_tokens * len(self._upstream.replicas)
        self._batcher = Batcher(OnlinePlanner(capacity=capacity))
        self._spellings = ToolSpellings()
        self._rewriter: Rewriter | None = None  # the optimiser, with --optimize or --holdout

    async def aclose(self) -> None:
        await self._upstream.aclose()

    @asynccontextmanager
    async def relay(
        self, incoming: Incoming, holding: Callable[[int], None] = lambda _: None
    ) -> AsyncIterator[Answer]:
        """The engine's answer. Leaving the block closes its connection, which cancels its work.

        `holding` is told how many bytes of the request are still in memory, as that falls.
        """
        prepared = await self._prepare(incoming)
        outgoing = prepared.outgoing
        incoming.content = incoming.body = None
        holding(len(outgoing.content or b""))
        async with self._upstream.exchange(outgoing) as reply:
            outgoing.content = outgoing.content and b""
            holding(0)
            body = _ended_in_form(reply, incoming.route)
            if prepared.placement is not None and reply.status == 200:
                body = with_member(body, reply.reader.is_stream, "hropedb", prepared.placement)
            notes = prepared.notes + ["salted"] * reply.is_salted
            result = {headers.RESULT: "; ".join(notes) or "unchanged"}
            yield Answer(reply.status, reply.headers | result, body)

    @asynccontextmanager
    async def model_card(self, incoming: Incoming) -> AsyncIterator[Answer]:
        """Like `relay`. llama.cpp and vLLM have no route for one card, so the list gives it."""
        async with self.relay(incoming) as answer:
            if answer.status not in (404, 405):
                yield answer
                return
        name, incoming.route = unquote(incoming.route.removeprefix("/models/")), "/models"
        async with self.relay(incoming) as answer:
            content = b"".join([piece async for piece in answer.body])
        if answer.status == 200:
            content = serialise(_card_named(name, content))
        yield answer._replace(body=_once(content))

    async def _prepare(self, incoming: Incoming) -> _Prepared:
        forwards_key = self._settings.forward_auth and headers.has_provider_key(incoming.headers)
        key = self._settings.engine_key
        sent = headers.for_engine(incoming.route, incoming.headers, key, forwards_key)
        outgoing = Outgoing(incoming.method, incoming.route, incoming.query, sent)
        outgoing.forwards_key = forwards_key or (self._settings.forward_auth and not key)
        prepared = _Prepared(outgoing)
        if incoming.body is None:
            return prepared
        body = incoming.body
        if incoming.route == _CHAT:
            check_messages(body)
        if "hropedb" in body:
            body = {name: value for name, value in body.items() if name != "hropedb"}
        if (options := incoming.body.get("hropedb")) is not None:
            if incoming.route != _CHAT:
                raise InvalidInputError(f"only /v1{_CHAT} takes the `hropedb` options")
            body = await self._lay_out(body, options, incoming, prepared)
        if self._rewriter or len(incoming.content or b"") > _SMALL_BODY_BYTES:
            await asyncio.to_thread(self._finish, body, incoming, prepared)
        else:
            self._finish(body, incoming, prepared)
        return prepared

    async def _lay_out(
        self, body: Json, options: object, incoming: Incoming, prepared: _Prepared
    ) -> Json:
        """Does what the request's own `hropedb` options ask."""
        chat = await asyncio.to_thread(
            Chat, body, options, incoming.db, incoming.tenant, self._tokenizer, self._spellings
        )
        deadline = asyncio.get_running_loop().time() + chat.options.wait_ms / 1000
        tool_order = await self._batcher.order(chat.tools, deadline)
        documents = await asyncio.to_thread(chat.documents, tool_order)
        document_order = await self._batcher.order(documents, deadline)
        body, placed = await asyncio.to_thread(chat.finish, document_order)
        prepared.placement = {"documents": placed}
        prepared.notes += ["tools"] * bool(tool_order) + ["documents"] * bool(placed)
        return body

    def _finish(self, body: Json, incoming: Incoming, prepared: _Prepared) -> None:
        """Optimises, salts and routes. The caller's own bytes go on, unless `body` is another."""
        outgoing, route, tenant = prepared.outgoing, incoming.route, incoming.tenant
        content = incoming.content if body is incoming.body else None
        is_routed = len(self._upstream.replicas) > 1
        request = _read(body, route) if is_routed or self._rewriter else None
        if request and prepared.placement is None:
            rewrite, rewritten = self._rewrite(request, incoming)
            prepared.notes += [rewrite.note] * bool(rewrite.note)
            if rewrite.body is not None:
                body, content = rewrite.body, rewritten
                request = _read(body, route) if is_routed else None
        if request and is_routed:
            attracting = ["messages"]
            attracting += ["tools"] * ("tools" in prepared.notes)
            attracting += ["system"] * ("passages" in self._settings.optimize)
            outgoing.path = prompt_steps(request, tenant, attracting)
        if tenant and "cache_salt" in body:
            content = serialise({name: v for name, v in body.items() if name != "cache_salt"})
        outgoing.content = content or serialise(body)
        outgoing.salt = tenant_salt(tenant, body.get("cache_salt")) if tenant else None

    def _rewrite(self, request: Request, incoming: Incoming) -> tuple[Rewrite, bytes | None]:
        if self._rewriter is None:
            return Rewrite(), None
        given = headers.without_credentials(incoming.headers)
        is_count = incoming.route.endswith("_tokens")
        try:
            rewrite = self._rewriter.rewrite(request, given, incoming.tenant, is_count=is_count)
            return rewrite, None if rewrite.body is None else serialise(rewrite.body)
        except RewriteRefusedError:
            raise
        except Exception:
            metrics.FAILURES.labels("optimizer").inc()
            _log.exception("optimizer_failed")
            return Rewrite(note="optimizer-failed"), None


def _read(body: Json, route: str) -> Request | None:
    """None if the route takes no prompt, or if this one has a shape that only the engine knows."""
    with suppress(InvalidInputError):
        if route in _PROMPT_ROUTES:
            return Request(body, _PROMPT_ROUTES[route])
    return None


async def _ended_in_form(reply: Reply, route: str) -> AsyncIterator[bytes]:
    """The body. A stream that breaks off ends with an error event; any other answer raises."""
    try:
        async for piece in reply.body():
            yield piece
    except UnavailableError as error:
        if not reply.reader.is_stream:
            raise
        yield error_event(error, route)


def _card_named(name: str, listing: bytes) -> Json:
    with suppress(ValueError, LookupError, TypeError):
        for card in json.loads(listing)["data"]:
            if card["id"] == name:
                return dict(card)
    raise NotFoundError(f"the engine has no model {name!r:.200}")


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content
