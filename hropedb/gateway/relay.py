"""Prepares a request, has a replica answer it, and hands the answer back as it comes."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from hropedb.engines.connection import StillRunningError
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import NotFoundError, UnavailableError
from hropedb.gateway import headers
from hropedb.gateway.answers import with_member
from hropedb.gateway.error_forms import error_event
from hropedb.gateway.optimize.optimizer import Optimizer
from hropedb.gateway.outgoing import Incoming, serialise
from hropedb.gateway.preparation import Prepared, Preparer
from hropedb.gateway.recording.recorder import Recorder, Recording
from hropedb.gateway.response_owners import Owner, ResponseOwners, UnknownResponseError
from hropedb.gateway.settings import GatewaySettings
from hropedb.gateway.upstream import Reply, Upstream
from hropedb.traffic.request import Json

if TYPE_CHECKING:
    from hropedb.versioning.store import Store


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]


class Gateway:
    """The operator's engines, behind one address. Make and use it on one event loop."""

    def __init__(
        self, settings: GatewaySettings, store: "Store", tokenizer: Tokenizer | None = None
    ) -> None:
        self._optimizer = Optimizer(settings, store, tokenizer) if settings.optimize else None
        self._settings = settings
        self._upstream = Upstream(settings)
        self.replicas = {replica.url: replica for replica in self._upstream.replicas}
        self._preparer = Preparer(settings, len(self.replicas), tokenizer, self._optimizer)
        self._owners = ResponseOwners(store.backend)
        self._recorder = Recorder(store, settings.record) if settings.record else None

    async def aclose(self) -> None:
        """Writes what is still to be recorded. The store must be open until then."""
        await self._upstream.aclose()
        await self._owners.aclose()
        if self._optimizer:
            self._optimizer.close()
        if self._recorder:
            await asyncio.to_thread(self._recorder.close)

    @asynccontextmanager
    async def relay(
        self, incoming: Incoming, holding: Callable[[int], None] = lambda _: None
    ) -> AsyncIterator[Answer]:
        """The engine's answer. Leaving the block closes its connection, which cancels its work.

        `holding` is told how many bytes of the request are still in memory, as that falls.
        """
        owner = await self._owner_of_named_response(incoming)
        prepared = await self._preparer.prepare(incoming, owner.conversation if owner else None)
        outgoing = prepared.outgoing
        outgoing.replica = self.replicas.get(owner.replica) if owner else None
        is_stored = _is_stored_response(incoming)
        with self._recorded(incoming, prepared) as recording:
            incoming.content = incoming.body = None
            holding(len(outgoing.content or b""))
            async with self._upstream.exchange(outgoing) as reply:
                outgoing.content = outgoing.content and b""
                holding(0)
                result = "; ".join(prepared.notes + ["salted"] * reply.is_salted) or "unchanged"
                if recording:
                    recording.reply, recording.result = reply, result
                body = _ended_in_form(reply, incoming.route)
                if prepared.placement is not None and reply.status == 200:
                    body = with_member(body, reply.reader.is_stream, "hropedb", prepared.placement)
                if is_stored and reply.refusal is None:
                    body = self._owned(body, reply, incoming.tenant, prepared.conversation)
                yield Answer(reply.status, reply.headers | {headers.RESULT: result}, body)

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

    @contextmanager
    def _recorded(self, incoming: Incoming, prepared: Prepared) -> Iterator[Recording | None]:
        if not (self._recorder and (recording := self._recorder.begin(incoming, prepared))):
            yield None
            return
        prepared.outgoing.is_recorded = True
        try:
            yield recording
        except UnavailableError as error:
            recording.status = 504 if isinstance(error, StillRunningError) else 503
            raise
        finally:
            self._recorder.end(recording)

    async def _owner_of_named_response(self, incoming: Incoming) -> Owner | None:
        """Refuses a request that names a response which is not its tenant's."""
        if not incoming.route.startswith("/responses"):
            return None
        if incoming.body is None:
            return await self._owners.find(unquote(incoming.route.split("/")[2]), incoming.tenant)
        if (chosen := incoming.body.get("request_id")) is not None:
            await self._owners.check_free(str(chosen), incoming.tenant)
        if (previous := incoming.body.get("previous_response_id")) is None:
            return None
        return await self._owners.find(str(previous), incoming.tenant, UnknownResponseError)

    async def _owned(
        self, body: AsyncIterator[bytes], reply: Reply, tenant: str, conversation: str | None
    ) -> AsyncIterator[bytes]:
        """The body. Where it matters, every worker knows its owner before the caller has its id."""
        matters = bool(tenant) or len(self.replicas) > 1 or bool(self._settings.optimize)
        is_due = matters or conversation is not None

        async def keep() -> None:
            nonlocal is_due
            if is_due and reply.reader.id:
                is_due = False
                written = self._owners.keep(
                    reply.reader.id, tenant, reply.replica.url, conversation
                )
                if matters:
                    await written

        async for piece in body:
            await keep()
            yield piece
        await keep()


def _is_stored_response(incoming: Incoming) -> bool:
    makes_one = incoming.route in ("/responses", "/responses/compact")
    return makes_one and incoming.body is not None and incoming.body.get("store") is not False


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
