"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response

from hropedb.errors import NotFoundError
from hropedb.protocol.wire import Json
from hropedb_server import console
from hropedb_server.api import describe, list_endpoints
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Endpoint
from hropedb_server.problems import problem_response
from hropedb_server.settings import Settings
from hropedb_server.worker import Worker


def _serve_schema(call: Call) -> Json:
    return describe(bool(call.worker.settings.engines))


async def _no_route(request: Request, error: Any) -> Response:
    if request.url.path.startswith(console.ROOT):
        return console.no_such_page()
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
            *console.list_pages(),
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
