"""Turns a caller's request into the one that leaves: laid out, optimised, salted and routed."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError
from hropedb.gateway import headers, metrics
from hropedb.gateway.batches import Batcher
from hropedb.gateway.chat import Chat, check_messages
from hropedb.gateway.conversation import CONVERSATION_HEADER, conversation_of
from hropedb.gateway.outgoing import Incoming, Outgoing, serialise, tenant_salt
from hropedb.gateway.replicas import prompt_steps
from hropedb.gateway.rewrite import Rewriter, RewriteRefusedError
from hropedb.gateway.settings import GatewaySettings
from hropedb.gateway.tool_schemas import ToolSpellings
from hropedb.planner import OnlinePlanner
from hropedb.traffic.request import Json, Request

_log = logging.getLogger(__name__)

_CHAT = "/chat/completions"
_PROMPT_ROUTES = {
    **{route: route for route in (_CHAT, "/completions", "/responses", "/messages")},
    "/messages/count_tokens": "/messages",
    "/responses/input_tokens": "/responses",
    "/responses/compact": "/responses",
}
"""The routes that take a prompt, each with the route whose form of request it has."""

SMALL_BODY_BYTES = 256 << 10
"""Work on a body up to this size takes so little time that it stays on the event loop."""


@dataclass
class Prepared:
    """A request that is ready to leave, with what was done to it."""

    outgoing: Outgoing
    notes: list[str] = field(default_factory=list)
    placement: Json | None = None
    """Where its `hropedb.documents` went."""
    conversation: str | None = None
    is_held_out: bool | None = None
    """None if it took no part in a holdout."""


class Preparer:
    """Use it on one event loop. `replicas` is how many there are to route between."""

    def __init__(
        self,
        settings: GatewaySettings,
        replicas: int,
        tokenizer: Tokenizer | None,
        rewriter: Rewriter | None,
    ) -> None:
        self._settings, self._tokenizer, self._rewriter = settings, tokenizer, rewriter
        self._is_routed = replicas > 1
        self._batcher = Batcher(OnlinePlanner(capacity=settings.engine_cache_tokens * replicas))
        self._spellings = ToolSpellings()

    async def prepare(self, incoming: Incoming, conversation: str | None) -> Prepared:
        """`conversation` is that of the stored response which the request continues, if any."""
        key, forwards = self._settings.engine_key, self._settings.forward_auth
        forwards_key = forwards and (headers.has_provider_key(incoming.headers) or not key)
        sent = headers.for_engine(incoming.route, incoming.headers, key, forwards_key)
        outgoing = Outgoing(incoming.method, incoming.route, incoming.query, sent)
        outgoing.forwards_key = forwards_key
        prepared = Prepared(outgoing, conversation=conversation)
        if (body := incoming.body) is None:
            return prepared
        if incoming.route == _CHAT:
            check_messages(body)
        options = body.get("hropedb")
        if "hropedb" in body:
            body = {name: value for name, value in body.items() if name != "hropedb"}
        if options is not None:
            if incoming.route != _CHAT:
                raise InvalidInputError(f"only /v1{_CHAT} takes the `hropedb` options")
            body = await self._lay_out(body, options, incoming, prepared)
        if self._rewriter or len(incoming.content or b"") > SMALL_BODY_BYTES:
            await asyncio.to_thread(self._finish, body, incoming, prepared)
        else:
            self._finish(body, incoming, prepared)
        return prepared

    async def _lay_out(
        self, body: Json, options: object, incoming: Incoming, prepared: Prepared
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

    def _finish(self, body: Json, incoming: Incoming, prepared: Prepared) -> None:
        """Optimises, salts and routes. The caller's own bytes go on, unless `body` is another."""
        outgoing, tenant = prepared.outgoing, incoming.tenant
        content = incoming.content if body is incoming.body else None
        if self._rewriter or self._settings.record:
            given = headers.without_credentials(incoming.headers)
            if prepared.conversation:
                given[CONVERSATION_HEADER] = prepared.conversation
            is_laid_out = prepared.placement is not None
            request = _read(incoming.body if is_laid_out else body, incoming.route)
            if request and not is_laid_out:
                body, content = self._rewrite(request, given, incoming, prepared) or (body, content)
            if request and not prepared.conversation:
                prepared.conversation = _conversation(request, given)
        if self._is_routed and (request := _read(body, incoming.route)):
            attracting = ["messages"]
            attracting += ["tools"] * ("tools" in prepared.notes)
            attracting += ["system"] * ("passages" in self._settings.optimize)
            outgoing.path = prompt_steps(request, tenant, attracting)
        if tenant and "cache_salt" in body:
            content = serialise({name: v for name, v in body.items() if name != "cache_salt"})
        outgoing.content = content or serialise(body)
        outgoing.salt = tenant_salt(tenant, body.get("cache_salt")) if tenant else None

    def _rewrite(
        self, request: Request, given: Mapping[str, str], incoming: Incoming, prepared: Prepared
    ) -> tuple[Json, bytes] | None:
        """The optimiser's body, as data and as bytes, or None if the request goes on as it came."""
        if self._rewriter is None:
            return None
        is_count = incoming.route.endswith("_tokens")
        try:
            rewrite = self._rewriter.rewrite(request, given, incoming.tenant, is_count=is_count)
            rewritten = None if rewrite.body is None else (rewrite.body, serialise(rewrite.body))
        except RewriteRefusedError:
            raise
        except Exception:
            _note_failure("optimizer")
            prepared.notes.append("optimizer-failed")
            return None
        prepared.notes += [rewrite.note] * bool(rewrite.note)
        prepared.conversation = rewrite.conversation or prepared.conversation
        prepared.is_held_out = rewrite.is_held_out if self._settings.holdout else None
        return rewritten


def _read(body: Json | None, route: str) -> Request | None:
    """None if the route takes no prompt, or if this one has a shape that only the engine knows."""
    with suppress(InvalidInputError):
        if route in _PROMPT_ROUTES:
            return Request(body, _PROMPT_ROUTES[route])
    return None


def _conversation(request: Request, given: Mapping[str, str]) -> str | None:
    try:
        return conversation_of(request, given)
    except Exception:
        _note_failure("recorder")
        return None


def _note_failure(part: str) -> None:
    metrics.FAILURES.labels(part).inc()
    _log.exception("%s_failed", part)
