"""The REST API as a whole: its routes, and their OpenAPI schema."""

from functools import cache
from importlib import import_module

from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

import hropedb
from hropedb.protocol.wire import MSGPACK, Json
from hropedb_server.http import schemas
from hropedb_server.http.routing import Endpoint

_ROUTE_MODULES = (
    "checkout",
    "writes",
    "chats",
    "calls",
    "refs",
    "sync",
    "feed",
    "plans",
    "exports",
    "traffic",
    "admin",
)
"""Each module of `routes` has `routes`, a `Routes`. Paths are tried in this order."""


def list_endpoints(with_gateway: bool) -> list[Endpoint]:
    names = ("gateway", *_ROUTE_MODULES) if with_gateway else _ROUTE_MODULES
    modules = (import_module(f"hropedb_server.routes.{name}") for name in names)
    return [endpoint for module in modules for endpoint in module.routes.endpoints]


@cache
def describe(with_gateway: bool) -> Json:
    """FastAPI's OpenAPI schema, with what it can't know: tokens, problems and msgpack."""
    described = get_openapi(
        title="hropedb",
        version=hropedb.__version__,
        routes=list_endpoints(with_gateway),
        separate_input_output_schemas=False,
    )
    problem = TypeAdapter(schemas.Problem).json_schema(ref_template="#/components/schemas/{model}")
    described["components"]["schemas"] |= problem.pop("$defs") | {"Problem": problem}
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for operation in (each for path in described["paths"].values() for each in path.values()):
        for parameter in operation.get("parameters", ()):  # it is left out, and never null
            parameter["schema"] |= parameter["schema"].pop("anyOf", [{}])[0]
        for part in (operation.get("requestBody", {}), *operation["responses"].values()):
            if "$ref" in (data := part.get("content", {}).get("application/json", {})).get(
                "schema", ()
            ):
                part["content"][MSGPACK] = data
    return described
