"""How a page differs from a route: a cookie holds the token, and errors are pages too."""

import inspect
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, create_model
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.types import Scope

from hropedb.errors import AccessError, HropeError, NotFoundError
from hropedb.protocol.declarations import Right
from hropedb.protocol.validation import validate
from hropedb_server.console.rendering import ROOT, render
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Endpoint, parse_fields
from hropedb_server.problems import problem

F = TypeVar("F", bound=Callable[..., Any])

_FORM_FIELDS = 10_000
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self';"
    " form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)


def cookie_name(call: Call) -> str:
    """Browsers share cookies between the ports of a host."""
    port = re.search(r":([0-9]+)\Z", call.headers.get("host", ""))
    return f"hropedb_{port[1] if port else 'token'}"


def _check_sender(call: Call) -> None:
    """A browser says which site made it send a form, and no page can make it say otherwise."""
    site, origin = call.headers.get("sec-fetch-site"), call.headers.get("origin", "")
    is_own = origin.partition("://")[2].lower() == call.headers.get("host", "?").lower()
    if not (site == "same-origin" if site else is_own):
        raise AccessError("the console takes forms only from its own pages")


class Page(Endpoint):
    """Its function's other parameters are the fields of the query, or of a form that is posted."""

    safety_headers = (
        (b"x-content-type-options", b"nosniff"),
        (b"content-security-policy", _POLICY.encode()),
        (b"referrer-policy", b"same-origin"),
    )

    @cached_property
    def _fields(self) -> TypeAdapter[Any]:
        _, *parameters = inspect.signature(self._handler).parameters.values()
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in named
        }
        config = ConfigDict(extra="forbid" if named == parameters else "allow")
        return TypeAdapter(create_model("Fields", __config__=config, **fields))

    async def _answer(self, call: Call, scope: Scope) -> Response:
        if call.method == "POST":
            _check_sender(call)
        if secret := cookie_parser(call.headers.get("cookie", "")).get(cookie_name(call)):
            call.headers.setdefault("x-hropedb-token", secret)
        call.token = await call.worker.authenticator.identify(call.headers, self._right is None)
        if self._right:
            call.token.require(self._right)
        raw = await call.read() if call.method == "POST" else call.query_string
        given = await call.compute(lambda: parse_fields(raw, _FORM_FIELDS))
        fields = dict(validate(self._fields, given, "the query", True))
        if self._is_async:
            return self._respond(call, await self._handler(call, **fields))
        pool = call.worker.slow if self._is_slow else call.worker.quick
        return await pool.run(lambda: self._respond(call, self._handler(call, **fields)))

    async def _refusal(self, call: Call, error: HropeError) -> Response:
        if (status := problem(error)["status"]) != 401:
            return render(call, "error", status, error=error)
        here = f"{call.path}?{call.query_string.decode('latin-1')}".removesuffix("?")
        is_post = call.method == "POST"
        return render(None, "sign_in", 401, then=ROOT if is_post else here, was_post=is_post)


class Pages(list[Page]):
    """The pages of one module."""

    def get(self, name: str, right: Right | None = "read", slow: bool = False) -> Callable[[F], F]:
        return self.add("GET", ROOT + name, right, slow)

    def post(self, name: str, right: Right | None = "write") -> Callable[[F], F]:
        return self.add("POST", ROOT + name, right, True)

    def add(self, method: str, path: str, right: Right | None, slow: bool) -> Callable[[F], F]:
        def register(handler: F) -> F:
            self.append(Page(handler, "Console", method, path, right, is_slow=slow))
            return handler

        return register


def no_such_page() -> Response:
    response = render(None, "error", 404, error=NotFoundError("the console has no such page"))
    response.raw_headers += Page.safety_headers
    return response
