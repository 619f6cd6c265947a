"""The gateway's routes, which the server has only when it is given an engine."""

from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.gateway.chat import Options
from hropedb_server.http.call import Call
from hropedb_server.http.relayed_response import RelayedResponse, for_openai
from hropedb_server.http.routing import Routes

routes = Routes("Gateway")


@with_config(ConfigDict(extra="allow"))
class ChatRequest(TypedDict):
    """OpenAI's request. Every field but `hropedb` goes to the engine."""

    messages: list[dict[str, Any]]
    hropedb: NotRequired[Options | None]


@routes.add(
    "POST",
    "/v1/chat/completions",
    "read",
    takes=ChatRequest,
    answers=["application/json", "text/event-stream"],
    api_error=for_openai,
)
async def complete_chat(call: Call) -> Response:
    """Lay the request's documents out, and relay it to the replica that holds their prefix."""
    return RelayedResponse(call.worker.gateway.chat(await call.data(), call.db, call.token.prefix))


@routes.add("GET", "/v1/models", "read", answers=dict[str, Any], api_error=for_openai)
async def list_models(call: Call) -> Response:
    """The models that the engines serve."""
    return RelayedResponse(call.worker.gateway.models())
