"""An engine's answer as an ASGI response, which gives up on the engine when the caller leaves."""

import asyncio
import json
from contextlib import AbstractAsyncContextManager

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hropedb.errors import HropeError, UnavailableError
from hropedb.gateway.relay import Answer
from hropedb_server.http.call import disconnection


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
            relaying.cancel()
            await asyncio.wait([relaying, leaving])
        if relaying.cancelled():
            raise ClientDisconnect
        relaying.result()

    async def _relay(self, send: Send) -> None:
        async with self._exchange as answer:
            headers = [(n.encode(), v.encode(errors="replace")) for n, v in answer.headers.items()]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            ending = b""
            try:
                async for received in answer.body:
                    await send({"type": "http.response.body", "body": received, "more_body": True})
            except UnavailableError as error:
                if not answer.headers.get("content-type", "").startswith("text/event-stream"):
                    raise  # a broken connection is the only way left to say so
                ending = f"\n\ndata: {json.dumps(for_openai(error))}\n\n".encode()
        await send({"type": "http.response.body", "body": ending})


def for_openai(error: HropeError) -> dict[str, object]:
    """OpenAI's clients show no cause but this member's."""
    return {"error": {"message": str(error), "type": error.code, "code": error.code}}
