"""The OpenAPI schema, from the same annotations that check the requests."""

import inspect
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from hropedb.protocol.wire import Json
from hropedb_server.http import bodies, problems
from hropedb_server.http.routing import Endpoint
from hropedb_server.routes import schemas

_DOC = {
    "name": "doc",
    "in": "path",
    "required": True,
    "description": "The document's name, percent-encoded. It may hold slashes.",
    "schema": {"type": "string", "minLength": 1},
}


def describe(endpoints: Sequence[Endpoint]) -> Json:
    adapters: dict[Any, TypeAdapter[Any]] = {"problem": TypeAdapter(schemas.Problem)}
    for index, endpoint in enumerate(endpoints):
        for part, kind in (("answer", endpoint.answers), ("body", endpoint.takes)):
            if kind is not None and not isinstance(kind, list):
                adapters[index, part] = TypeAdapter(kind)
        if "body" in endpoint.adapters:
            adapters[index, "body"] = endpoint.adapters["body"]
    found, shared = TypeAdapter.json_schemas(
        [(key, "validation", adapter) for key, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
    )
    problem = {problems.MEDIA_TYPE: {"schema": found["problem", "validation"]}}

    paths: dict[str, Json] = {}
    for index, endpoint in enumerate(endpoints):
        body = _content(endpoint.takes, found.get(((index, "body"), "validation")))
        answer = _content(endpoint.answers, found.get(((index, "answer"), "validation")))
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(
            endpoint, body, answer, problem
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "hropedb", "version": version("hropedb")},
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(kind: object, schema: Json | None) -> Json:
    if schema is not None:
        return {"application/json": {"schema": schema}, bodies.MSGPACK: {"schema": schema}}
    media_types = kind if isinstance(kind, list) else []
    return {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}


def _operation(endpoint: Endpoint, body: Json, answer: Json, problem: Json) -> Json:
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    responses: Json = {}
    for status in endpoint.statuses:
        content = {"content": answer} if answer and status not in (204, 304) else {}
        responses[str(status)] = {"description": HTTPStatus(status).phrase, **content}
    for failure in ("4XX", "5XX"):
        responses[failure] = {"description": "A problem, named by its code.", "content": problem}
    needs = f"Needs {endpoint.right} rights." if endpoint.right else "Needs no token."
    return {
        "operationId": endpoint.handler.__name__,
        "tags": [endpoint.tag],
        "summary": summary,
        "description": f"{description} {needs}".strip(),
        "security": [{"token": []}] if endpoint.right else [],
        "parameters": _parameters(endpoint),
        **({"requestBody": {"required": True, "content": body}} if body else {}),
        "responses": responses,
    }


def _parameters(endpoint: Endpoint) -> list[Json]:
    listed: list[Json] = [_DOC] if "{doc}" in endpoint.path else []
    query = endpoint.adapters["query"].json_schema() if "query" in endpoint.adapters else {}
    for name, given in query.get("properties", {}).items():
        # A parameter is left out, and never null.
        schema = given.pop("anyOf", [{}])[0] | {k: v for k, v in given.items() if v is not None}
        is_required = name in query.get("required", ())
        meaning = {"description": schema.pop("description")} if "description" in schema else {}
        listed.append(
            {"name": name, "in": "query", "required": is_required, "schema": schema, **meaning}
        )
    return listed + [
        {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
        for name, meaning in endpoint.headers.items()
    ]
