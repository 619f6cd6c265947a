"""The gateway's own errors, in the form in which each API's clients look for a cause."""

import json
from collections.abc import Mapping

from hropedb.errors import HropeError
from hropedb.gateway.headers import is_anthropic
from hropedb.traffic.request import Json

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


def error_members(error: HropeError, status: int, route: str, headers: Mapping[str, str]) -> Json:
    """What the body of a refusal needs, for a request to `route` with those `headers`."""
    if is_anthropic(route, headers):
        kind = _ANTHROPIC_TYPES.get(
            status, "api_error" if status >= 500 else "invalid_request_error"
        )
        return {"type": "error", "error": {"type": kind, "message": str(error)}}
    return {"error": {"message": str(error), "type": error.code, "code": error.code}}


def error_event(error: HropeError, route: str) -> bytes:
    """The event that ends a stream which broke off. It first ends any event that was begun."""
    members = error_members(error, 503, route, {})
    if route.startswith("/responses"):
        members |= {"type": "error", "code": error.code, "message": str(error), "param": None}
    name = "event: error\n" if "type" in members else ""
    return f"\n\n{name}data: {json.dumps(members)}\n\n".encode()
