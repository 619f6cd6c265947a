"""An engine's answer as an ASGI response, which gives up on the engine when the caller leaves."""

import asyncio
from contextlib import AbstractAsyncContextManager

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hropedb.engines.connection import StillRunningError
from hropedb.gateway.relay import Answer
from hropedb.gateway.response_owners import UnknownResponseError
from hropedb_server.http.call import disconnection
from hropedb_server.problems import with_status


class RelayedResponse(Response):
    """Listens for the disconnect from the start: a long prefill sends nothing that could fail."""

    def __init__(self, exchange: AbstractAsyncContextManager[Answer]) -> None:
        super().__init__()
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        relaying = asyncio.create_task(self._relay(send))
        leaving = asyncio.create_task(disconnection(receive))
        try:
            await asyncio.wait([relaying, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            if relaying.cancel():
                await asyncio.wait([relaying])
        if relaying.cancelled():
            raise ClientDisconnect
        if isinstance(error := relaying.exception(), StillRunningError):
            with_status(error, 504, {"x-should-retry": "false"})  # the official clients obey it
        elif isinstance(error, UnknownResponseError):
            with_status(error, 400)
        relaying.result()

    async def _relay(self, send: Send) -> None:
        async with self._exchange as answer:
            headers = [(n.encode(), v.encode(errors="replace")) for n, v in answer.headers.items()]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            async for piece in answer.body:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
