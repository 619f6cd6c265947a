"""The FastAPI application."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module

from fastapi import FastAPI
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hropedb.errors import NotFoundError
from hropedb_server.http import openapi
from hropedb_server.http.call import Call
from hropedb_server.http.problems import problem_response
from hropedb_server.http.routing import Endpoint, Resource
from hropedb_server.settings import Settings
from hropedb_server.worker import Worker

_ROUTE_MODULES = (
    "routes.checkout",
    "routes.writes",
    "routes.history",
    "routes.sync",
    "routes.compare",
    "routes.chats",
    "routes.feed",
    "routes.plans",
    "routes.exports",
    "routes.admin",
)
"""Each has `routes`, a `Routes`. Paths are tried in this order."""

_GATEWAY_MODULE = "routes.gateway"


class _Name(PathConvertor):
    regex = "(?s:.*)"  # a line feed too, so that the name's own check says what is wrong


register_url_convertor("hropedb_doc", _Name())


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """None of the usual middleware has anything to do, since a `Resource` raises nothing."""
        self.router.default = _no_route
        return self.router


def list_endpoints(with_gateway: bool) -> list[Endpoint]:
    modules = (*_ROUTE_MODULES, _GATEWAY_MODULE) if with_gateway else _ROUTE_MODULES
    return [
        endpoint
        for module in modules
        for endpoint in import_module(f"hropedb_server.{module}").routes.endpoints
    ]


def create_app(settings: Settings) -> FastAPI:
    endpoints = list_endpoints(with_gateway=bool(settings.engines))
    schema = cache(lambda: openapi.describe(endpoints))

    def serve_schema(call: Call) -> object:
        return schema()

    by_path = defaultdict(list)
    for endpoint in (*endpoints, Endpoint(serve_schema, "", "GET", "/openapi.json", None)):
        by_path[endpoint.path].append(endpoint)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Worker]]:
        worker = Worker(settings)
        try:
            yield {"worker": worker}
        finally:
            await worker.close()

    return _App(
        routes=[
            Route(path.replace("{doc}", "{doc:hropedb_doc}"), Resource(path, sharing))
            for path, sharing in by_path.items()
        ],
        lifespan=lifespan,
        redirect_slashes=False,
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would export names
    )


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    missing = NotFoundError("there is no such route: /openapi.json lists them")
    await problem_response(missing)(scope, receive, send)
