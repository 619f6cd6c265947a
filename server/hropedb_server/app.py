"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import Response

import hropedb
from hropedb.errors import NotFoundError
from hropedb.protocol.wire import MSGPACK, Json
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Endpoint
from hropedb_server.problems import problem_response
from hropedb_server.settings import Settings
from hropedb_server.worker import Worker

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


def _serve_schema(call: Call) -> Json:
    return describe(bool(call.worker.settings.engines))


async def _no_route(request: Request, error: Any) -> Response:
    return problem_response(NotFoundError("there is no such route: /openapi.json lists them"))


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Worker]]:
        worker = Worker(settings)
        try:
            yield {"worker": worker}
        finally:
            await worker.close()

    app = FastAPI(
        routes=[
            *list_endpoints(with_gateway=bool(settings.engines)),
            Endpoint(_serve_schema, "", "GET", "/openapi.json", None, is_slow=True),
        ],
        lifespan=lifespan,
        exception_handlers={404: _no_route},
        redirect_slashes=False,
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would export names
    )
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    return app
