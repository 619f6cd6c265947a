"""The one way in: every route is admitted, identified, checked, answered and counted here.

A route is a function of a `Call` that may also take a `query` and a `body`, whose annotations
check them and describe them in the OpenAPI schema. It returns data, None, or a `Response`. A plain
function runs in a thread, and a coroutine on the event loop.

FastAPI's own parameters are not used, because they read a whole body before any token is checked,
know no msgpack, and cost more than a small read does.
"""

import inspect
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hropedb.errors import HropeError, InvalidInputError, MergeConflictError, UnavailableError
from hropedb.protocol.checks import check_name
from hropedb.protocol.validation import validate
from hropedb_server import logs, metrics
from hropedb_server.auth.tokens import Right
from hropedb_server.http.call import Call
from hropedb_server.http.lanes import busy
from hropedb_server.http.problems import problem_response, with_status

F = TypeVar("F", bound=Callable[..., Any])

_PIECE_BYTES = 2 << 20
_PASSIVE = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
]


@dataclass
class Endpoint:
    handler: Callable[..., Any]
    tag: str
    method: str
    path: str
    right: Right | None
    """What the token needs, on `{doc}` if the path has one. None makes the route public."""
    answers: Any = None
    """The type of the data returned, or a list of the media types of a `Response`."""
    statuses: Sequence[int] = (200,)
    """Those of success. The first is the usual one."""
    takes: Any = None
    """For a route that reads the body itself: its type, or a list of media types."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that it heeds, each with its meaning."""
    is_slow: bool = False
    """Whether a plain function may take seconds, and must not hold up quick reads."""

    @cached_property
    def adapters(self) -> dict[str, TypeAdapter[Any]]:
        hints = inspect.get_annotations(self.handler, eval_str=True)
        return {name: TypeAdapter(hints[name]) for name in ("query", "body") if name in hints}

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.handler)

    @cached_property
    def _usual_query(self) -> Any:
        return validate(self.adapters["query"], {}, "the query")

    async def answer(self, call: Call, scope: Scope) -> Response:
        call.token = await call.worker.authenticator.identify(call.headers, self.right is None)
        if self.path.endswith("{doc}"):
            call.doc = check_name(_doc_in(scope, len(self.path) - len("{doc}")))
        if self.right:
            call.token.require(self.right, getattr(call, "doc", None))
        arguments = {}
        if query := _parse_query(scope["query_string"]):
            if "query" not in self.adapters:
                raise InvalidInputError(f"the query has the unknown parameter {min(query)!r:.80}")
            arguments["query"] = validate(self.adapters["query"], query, "the query", is_small=True)
        elif "query" in self.adapters:
            arguments["query"] = self._usual_query
        if adapter := self.adapters.get("body"):
            arguments["body"] = await call.data(
                lambda data: validate(adapter, data, "the body", call.is_small)
            )
        if self._is_async:
            return self._respond(call, await self.handler(call, **arguments))
        lane = call.worker.slow if self.is_slow else call.worker.quick
        response = await lane.run(lambda: self._respond(call, self.handler(call, **arguments)))
        if (size_bytes := len(getattr(response, "body", b""))) > _PIECE_BYTES:
            call.hold(size_bytes)
        return response

    def _respond(self, call: Call, result: object) -> Response:
        return result if isinstance(result, Response) else call.reply(result, self.statuses[0])


def _doc_in(scope: Scope, start: int) -> str:
    """The decoded path hides bytes that are not UTF-8, which would make two names one."""
    path: str = scope["path"]
    if "\ufffd" in path:
        path = unquote(scope["raw_path"].decode("latin-1"), errors="surrogateescape")
    return path[start:]


def _parse_query(raw: bytes) -> dict[str, str]:
    if not raw:
        return {}
    try:
        pairs = parse_qsl(raw.decode(), keep_blank_values=True, errors="strict", max_num_fields=32)
    except ValueError:
        raise InvalidInputError("the query is not UTF-8, or has too many parameters") from None
    query = dict(pairs)
    if len(query) < len(pairs):
        raise InvalidInputError("the query gives a parameter twice")
    return query


class Routes:
    """The routes of one module. `app` lists the modules."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self.endpoints: list[Endpoint] = []

    def add(self, method: str, path: str, right: Right | None, **more: Any) -> Callable[[F], F]:
        """`more` are the other fields of an `Endpoint`."""

        def register(handler: F) -> F:
            self.endpoints.append(Endpoint(handler, self._tag, method, path, right, **more))
            return handler

        return register


class Resource:
    """The ASGI application of one path."""

    def __init__(self, path: str, endpoints: Sequence[Endpoint]) -> None:
        self._path = path
        self._endpoints = {endpoint.method: endpoint for endpoint in endpoints}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, call, status = time.perf_counter(), Call(scope, receive), 499
        worker, endpoint, trouble = call.worker, self._endpoints.get(call.method), {}
        has_begun = False

        async def send_passive(message: Any) -> None:
            nonlocal status, has_begun
            if not has_begun:
                status, has_begun = message["status"], True
                message["headers"] = [*message["headers"], *_PASSIVE]
            is_long = len(message.get("body", b"")) > _PIECE_BYTES
            await (_send_in_pieces(message, send) if is_long else send(message))

        worker.requests += 1
        try:
            if endpoint is None:
                allowed = ", ".join(self._endpoints)
                refusal = InvalidInputError(f"{self._path} takes only {allowed}")
                raise with_status(refusal, 405, {"allow": allowed})
            if worker.requests > worker.settings.max_requests and endpoint.right:
                raise busy("requests are in progress")
            response = await endpoint.answer(call, scope)
            await response(scope, receive, send_passive)
        except ClientDisconnect:
            pass
        except Exception as raised:
            error = _as_hrope_error(raised)
            trouble = {"code": error.code} | ({} if error is raised else logs.describe(raised))
            raised.__traceback__ = None  # a cycle, which would keep the body alive
            if not has_begun:  # or else the server hangs up, which is the only way left to say so
                await (await _refusal(call, error))(scope, receive, send_passive)
        finally:
            worker.requests -= 1
            call.release()
            method = call.method if endpoint else "other"
            self._report(call, method, status, time.perf_counter() - began, trouble)

    def _report(
        self, call: Call, method: str, status: int, seconds: float, trouble: Mapping[str, object]
    ) -> None:
        metrics.requests(method, self._path, status).observe(seconds)
        logs.note(
            logging.ERROR if status == 500 else logging.WARNING if status > 500 else logging.INFO,
            "request",
            method=method,
            route=self._path,
            status=status,
            ms=round(seconds * 1000, 2),
            token=call.token.id or None if hasattr(call, "token") else None,
            **trouble,
        )


async def _send_in_pieces(message: Any, send: Send) -> None:
    """Each waits for the one before to leave, so the call holds its memory for as long as that."""
    body = message["body"]
    for start in range(0, len(body), _PIECE_BYTES):
        await send(message | {"body": body[start : start + _PIECE_BYTES], "more_body": True})
    await send(message | {"body": b""})


async def _refusal(call: Call, error: HropeError) -> Response:
    if isinstance(error, MergeConflictError):
        return await call.compute(partial(problem_response, error))
    return problem_response(error)


def _as_hrope_error(error: Exception) -> HropeError:
    if isinstance(error, HropeError):
        return error
    if isinstance(error, MemoryError):
        return UnavailableError("the server is short of memory")
    return HropeError("the server failed: its log says where")
