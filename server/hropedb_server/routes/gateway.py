"""The routes that are relayed to an engine, which the server has only when it is given one.

No other path reaches the engine, and so none of its admin routes does.
"""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, NotRequired
from urllib.parse import quote, quote_from_bytes

from pydantic import ConfigDict, with_config
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.errors import AccessError, HropeError, InvalidInputError
from hropedb.gateway.chat import Options
from hropedb.gateway.error_forms import error_members
from hropedb.gateway.headers import PROVIDER_KEYS
from hropedb.gateway.outgoing import Incoming, serialise
from hropedb.gateway.preparation import SMALL_BODY_BYTES
from hropedb.protocol.checks import check_name
from hropedb.protocol.validation import parse_json, parse_msgpack
from hropedb_server.http.call import Call
from hropedb_server.http.relayed_response import RelayedResponse
from hropedb_server.http.routing import Routes
from hropedb_server.problems import problem, with_status

routes = Routes("Gateway")

_ANSWERS = ["application/json", "text/event-stream"]
_TOKEN_START = "hrope_"
_URL_CHARACTERS = "%&=+/:,;@?!$'()*[]"


@with_config(ConfigDict(extra="allow"))
class ChatRequest(TypedDict):
    """OpenAI's request. Every field but `hropedb` goes to the engine."""

    messages: list[dict[str, Any]]
    hropedb: NotRequired[Options | None]


def _in_api_form(call: Call, error: HropeError) -> Mapping[str, object]:
    route = call.path.removeprefix("/v1")
    return error_members(error, problem(error)["status"], route, call.headers)


async def _incoming(call: Call, has_body: bool) -> Incoming:
    keys = (call.headers.get(name, "").rpartition(" ")[2] for name in PROVIDER_KEYS)
    if call.worker.settings.forward_auth and any(key.startswith(_TOKEN_START) for key in keys):
        refusal = AccessError("this server sends API keys on: give its token as X-Hropedb-Token")
        raise with_status(refusal, 401)
    route = "/" + quote(check_name(call.path.removeprefix("/v1/"), "the path"), safe="/:@")
    query = quote_from_bytes(call.query_string, _URL_CHARACTERS)
    incoming = Incoming(call.method, route, query, call.headers, call.token.prefix, call.db)
    if has_body:
        content = await call.read()
        call.hold(3 * len(content))  # for what it becomes
        is_packed = call.media_type.endswith("msgpack")
        parse = partial(_parsed, content, is_packed)
        is_small = len(content) <= SMALL_BODY_BYTES
        incoming.content, incoming.body = parse() if is_small else await call.compute(parse)
    return incoming


def _parsed(content: bytes, is_packed: bool) -> tuple[bytes, dict[str, Any]]:
    """The body as engines read it, which is JSON in plain UTF-8, and as data."""
    body = parse_msgpack(content) if is_packed else parse_json(content)
    if not isinstance(body, dict):
        raise InvalidInputError("the body must be a JSON object")
    is_plain = not is_packed and json.detect_encoding(content) == "utf-8"
    return content if is_plain else serialise(body), body


def _relayed(name: str, method: str, path: str, summary: str, takes: object = None) -> None:
    async def relay(call: Call) -> Response:
        incoming = await _incoming(call, has_body=takes is not None)
        return RelayedResponse(call.worker.gateway.relay(incoming, call.release))

    relay.__name__, relay.__doc__ = name, summary
    routes.add(method, path, "read", takes=takes, answers=_ANSWERS, api_error=_in_api_form)(relay)


_relayed(
    "complete_chat",
    "POST",
    "/v1/chat/completions",
    "Lay the request's documents out, and relay it to the replica that holds their prefix.",
    ChatRequest,
)
for _name, _path, _summary in (
    ("complete", "/v1/completions", "OpenAI's Completions."),
    ("embed", "/v1/embeddings", "OpenAI's Embeddings."),
    ("create_message", "/v1/messages", "Anthropic's Messages."),
    ("count_message_tokens", "/v1/messages/count_tokens", "The tokens of a Messages request."),
    ("create_response", "/v1/responses", "OpenAI's Responses."),
    ("count_input_tokens", "/v1/responses/input_tokens", "The tokens of a Responses request."),
    ("compact_response", "/v1/responses/compact", "Have the engine shorten a conversation."),
):
    _relayed(_name, "POST", _path, _summary, dict[str, Any])
_relayed("get_response", "GET", "/v1/responses/{id}", "A response that the engine has stored.")
_relayed("delete_response", "DELETE", "/v1/responses/{id}", "Have the engine forget a response.")
_relayed("cancel_response", "POST", "/v1/responses/{id}/cancel", "Stop a background response.")
_relayed("list_input_items", "GET", "/v1/responses/{id}/input_items", "A stored response's input.")


@routes.add("GET", "/v1/models", "read", answers=dict[str, Any], api_error=_in_api_form)
async def list_models(call: Call) -> Response:
    """The models that the engines serve."""
    return RelayedResponse(call.worker.gateway.relay(await _incoming(call, has_body=False)))


@routes.add("GET", "/v1/models/{id:path}", "read", answers=dict[str, Any], api_error=_in_api_form)
async def get_model(call: Call) -> Response:
    """One model's card."""
    return RelayedResponse(call.worker.gateway.model_card(await _incoming(call, has_body=False)))
