"""Errors as RFC 9457 problem documents."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import TypeVar

from starlette.responses import Response

from hropedb.errors import HropeError
from hropedb.protocol import wire

E = TypeVar("E", bound=HropeError)

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    "invalid_input": 400,
    "access_denied": 403,
    "not_found": 404,
    "already_exists": 409,
    "conflict": 409,
    "merge_conflict": 409,
    "tree_conflict": 409,
    "limit_exceeded": 413,
    "unavailable": 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def with_status(error: E, status: int, headers: dict[str, str] | None = None) -> E:
    """For the cases in which HTTP has a closer status than that of the error's class."""
    vars(error).update(http_status=status, http_headers=headers or {})
    return error


def problem(error: HropeError) -> wire.Json:
    status = getattr(error, "http_status", None) or _STATUSES.get(error.code, 500)
    head = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return head | wire.encode_error(error)


def problem_response(error: HropeError, members: Mapping[str, object] | None = None) -> Response:
    document = {**problem(error), **(members or {})}
    headers = _HEADERS.get(document["status"], {}) | getattr(error, "http_headers", {})
    # In ASCII, since one wide character would make each of a long report's take four bytes.
    body = json.dumps(document, separators=(",", ":"), default=wire.spell_bytes)
    return Response(body, document["status"], headers, MEDIA_TYPE)
