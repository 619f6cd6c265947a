"""The one way in: every request is admitted, authenticated, checked, answered and counted here.

A handler is a function of a `Call` that may also take a `query` and a `body`, whose annotations
check them and describe them in the OpenAPI schema. It returns data, None, or a `Response`. A plain
function runs in a thread, and a coroutine on the event loop.

FastAPI matches the routes and writes the schema, but does not fill in a handler's parameters. It
would read a whole body before the token is checked, it knows no msgpack, and it takes 280 µs of CPU
for a path, a query and one dependency, which is more than all the rest of a small read.
"""

import inspect
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, unquote

import fastapi
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hropedb.errors import HropeError, InvalidInputError, MergeConflictError, UnavailableError
from hropedb.protocol.checks import check_name
from hropedb.protocol.declarations import Right
from hropedb.protocol.validation import validate
from hropedb_server import logs, metrics, problems
from hropedb_server.background.thread_pool import busy
from hropedb_server.http.call import Call
from hropedb_server.problems import problem_response, with_status

F = TypeVar("F", bound=Callable[..., Any])

_PIECE_BYTES = 2 << 20
_DOC = fastapi.Path(min_length=1, description="A name, percent-encoded. It may hold slashes.")
_PROBLEM = {
    "description": "A problem, named by its code.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


class _Name(PathConvertor):
    regex = "(?s:.*)"  # a line feed too, so that the name's own check says what is wrong


register_url_convertor("hropedb_doc", _Name())


class Endpoint(APIRoute):
    """One method of one path.

    right       what the token needs, on `{doc}` if the path has one. None makes it public.
    answers     the type of the data returned, or a list of the media types of a `Response`
    statuses    those of success. The first is the usual one.
    takes       for a handler that reads the body itself: its type, or a list of media types
    headers     the request headers that it heeds, each with its meaning
    is_slow     whether a plain function may take seconds, and must not hold up quick reads
    api_error   makes it a route of another API, which is relayed: its query is not checked,
                and this gives the members that an error has in that API's form
    """

    safety_headers: Sequence[tuple[bytes, bytes]] = (
        (b"x-content-type-options", b"nosniff"),
        (b"content-security-policy", b"default-src 'none'; sandbox"),
    )

    def __init__(
        self,
        handler: Callable[..., Any],
        tag: str,
        method: str,
        path: str,
        right: Right | None,
        answers: Any = None,
        statuses: Sequence[int] = (200,),
        takes: Any = None,
        headers: Mapping[str, str] | None = None,
        is_slow: bool = False,
        api_error: Callable[[Call, HropeError], Mapping[str, object]] | None = None,
    ) -> None:
        self._handler, self._right, self._statuses = handler, right, statuses
        self._method, self._is_slow, self._api_error = method, is_slow, api_error
        self._is_async = inspect.iscoroutinefunction(handler)
        self._hints = inspect.get_annotations(handler, eval_str=True)
        summary, _, description = (inspect.getdoc(handler) or "").partition("\n\n")
        needs = f"Needs {right} rights." if right else "Needs no token."
        extra: dict[str, Any] = {"security": [{"token": []}] if right else []}
        if isinstance(takes, list):
            extra["requestBody"] = {"required": True, "content": _binary(takes)}
        if headers:
            extra["parameters"] = [
                {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
                for name, meaning in headers.items()
            ]
        answer = {"content": _binary(answers)} if isinstance(answers, list) else {"model": answers}
        responses: Any = {s: {} if s in (204, 304) else answer for s in statuses}
        super().__init__(
            path.replace("{doc}", "{doc:hropedb_doc}"),
            _signature(path, self._hints.get("query"), self._hints.get("body", takes)),
            methods=[method],
            status_code=statuses[0],
            response_class=Response,
            responses=responses | {"4XX": _PROBLEM, "5XX": _PROBLEM},
            operation_id=handler.__name__,
            tags=[tag],
            summary=summary,
            description=f"{description} {needs}".strip(),
            openapi_extra=extra,
        )

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {n: TypeAdapter(self._hints[n]) for n in ("query", "body") if n in self._hints}

    @cached_property
    def _empty_query(self) -> Any:
        return validate(self._adapters["query"], {}, "the query")

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, call, status = time.perf_counter(), Call(scope, receive), 499
        worker, trouble, has_begun = call.worker, {}, False

        async def send_safely(message: Any) -> None:
            nonlocal status, has_begun
            if not has_begun:
                status, has_begun = message["status"], True
                message["headers"] = [*message["headers"], *self.safety_headers]
            is_long = len(message.get("body", b"")) > _PIECE_BYTES
            await (_send_in_pieces(message, send) if is_long else send(message))

        worker.requests += 1
        try:
            if call.method != self._method:
                raise self._wrong_method(scope["router"].routes)
            if worker.requests > worker.settings.max_requests and self._right:
                raise busy("requests are in progress")
            response = await self._answer(call, scope)
            await response(scope, receive, send_safely)
        except ClientDisconnect:
            pass
        except Exception as raised:
            error = _as_hrope_error(raised)
            trouble = {"code": error.code} | ({} if error is raised else logs.describe(raised))
            raised.__traceback__ = None  # a cycle, which would keep the body alive
            if not has_begun:  # or else the server hangs up, which is the only way left to say so
                await (await self._refusal(call, error))(scope, receive, send_safely)
        finally:
            worker.requests -= 1
            call.release()
            self._report(call, status, time.perf_counter() - began, trouble)

    def _wrong_method(self, routes: Sequence[Any]) -> HropeError:
        allowed = ", ".join(m for route in routes if route.path == self.path for m in route.methods)
        refusal = InvalidInputError(f"{self.path_format} takes only {allowed}")
        return with_status(refusal, 405, {"allow": allowed})

    async def _answer(self, call: Call, scope: Scope) -> Response:
        call.token = await call.worker.authenticator.identify(
            call.headers, is_public=self._right is None, is_relayed=self._api_error is not None
        )
        if self.path_format.endswith("{doc}"):
            call.doc = check_name(_doc_in(scope, len(self.path_format) - len("{doc}")))
        if self._right:
            call.token.require(self._right, getattr(call, "doc", None))
        arguments = {}
        if not self._api_error and (query := parse_fields(scope["query_string"])):
            if "query" not in self._adapters:
                raise InvalidInputError(f"the query has the unknown parameter {min(query)!r:.80}")
            arguments["query"] = validate(self._adapters["query"], query, "the query", True)
        elif "query" in self._adapters:
            arguments["query"] = self._empty_query
        if adapter := self._adapters.get("body"):
            arguments["body"] = await call.data(
                lambda data: validate(adapter, data, "the body", call.is_small)
            )
        if self._is_async:
            return self._respond(call, await self._handler(call, **arguments))
        pool = call.worker.slow if self._is_slow else call.worker.quick
        response = await pool.run(lambda: self._respond(call, self._handler(call, **arguments)))
        if (size_bytes := len(getattr(response, "body", b""))) > _PIECE_BYTES:
            call.hold(size_bytes)
        return response

    def _respond(self, call: Call, result: object) -> Response:
        return result if isinstance(result, Response) else call.reply(result, self._statuses[0])

    async def _refusal(self, call: Call, error: HropeError) -> Response:
        members = self._api_error(call, error) if self._api_error else {}
        if isinstance(error, MergeConflictError):  # whose report may be large
            return await call.compute(partial(problem_response, error, members))
        return problem_response(error, members)

    def _report(
        self, call: Call, status: int, seconds: float, trouble: Mapping[str, object]
    ) -> None:
        method = self._method if call.method == self._method else "other"
        metrics.requests(method, self.path_format, status).observe(seconds)
        logs.note(
            logging.ERROR if status == 500 else logging.WARNING if status > 500 else logging.INFO,
            "request",
            method=method,
            route=self.path_format,
            status=status,
            ms=round(seconds * 1000, 2),
            token=call.token.id or None if hasattr(call, "token") else None,
            **trouble,
        )


class Routes:
    """The routes of one module. `api` lists the modules."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self.endpoints: list[Endpoint] = []

    def add(self, method: str, path: str, right: Right | None, **more: Any) -> Callable[[F], F]:
        """`more` are the other arguments of an `Endpoint`."""

        def register(handler: F) -> F:
            self.endpoints.append(Endpoint(handler, self._tag, method, path, right, **more))
            return handler

        return register


def _signature(path: str, query: Any, body: Any) -> Callable[..., None]:
    """A function that is never called, with a route's parameters as FastAPI reads them."""
    kinds = {
        "doc": Annotated[str, _DOC] if "{doc}" in path else None,
        "id": Annotated[str, fastapi.Path()] if "{id" in path else None,
        "query": query and Annotated[query, fastapi.Query()],
        "body": None if isinstance(body, list | None) else Annotated[body, fastapi.Body()],
    }

    def described() -> None: ...

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(n, keyword, annotation=k) for n, k in kinds.items() if k]
    vars(described)["__signature__"] = inspect.Signature(parameters)
    return described


def _binary(media_types: Sequence[str]) -> dict[str, object]:
    return {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}


def _doc_in(scope: Scope, start: int) -> str:
    """The decoded path hides bytes that are not UTF-8, which would make two names one."""
    path: str = scope["path"]
    if "\ufffd" in path:
        path = unquote(scope["raw_path"].decode("latin-1"), errors="surrogateescape")
    return path[start:]


def parse_fields(raw: bytes, most: int = 32) -> dict[str, str]:
    """Those of a query, or of a form."""
    if not raw:
        return {}
    try:
        pairs = parse_qsl(
            raw.decode(), keep_blank_values=True, errors="strict", max_num_fields=most
        )
    except ValueError:
        raise InvalidInputError("the query is not UTF-8, or has too many parameters") from None
    query = dict(pairs)
    if len(query) < len(pairs):
        raise InvalidInputError("the query gives a parameter twice")
    return query


async def _send_in_pieces(message: Any, send: Send) -> None:
    """Each waits for the one before to leave, so the call holds its memory for as long as that."""
    body = message["body"]
    for start in range(0, len(body), _PIECE_BYTES):
        await send(message | {"body": body[start : start + _PIECE_BYTES], "more_body": True})
    await send(message | {"body": b""})


def _as_hrope_error(error: Exception) -> HropeError:
    if isinstance(error, HropeError):
        return error
    if isinstance(error, MemoryError):
        return UnavailableError("the server is short of memory")
    return HropeError("the server failed: its log says where")
