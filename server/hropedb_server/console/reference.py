"""The REST API, as a page made from its OpenAPI schema."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from starlette.responses import Response

from hropedb.protocol.wire import Json
from hropedb_server.api import describe
from hropedb_server.console.page import Pages
from hropedb_server.console.rendering import render
from hropedb_server.http.call import Call

pages = Pages()


class Field(NamedTuple):
    name: str
    where: str
    type: str
    is_required: bool
    meaning: str


def _type(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type, choices)))
    if words := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " | ".join(f'"{word}"' for word in words)
    if schema.get("type") == "array":
        return f"[{_type(schema.get('items', {}))}]"
    return str(schema.get("format") or schema.get("type", "any"))


def _members(schema: Json, where: str) -> list[Field]:
    required = schema.get("required", ())
    return [
        Field(name, where, _type(each), name in required, each.get("description", ""))
        for name, each in schema.get("properties", {}).items()
    ]


def _fields(operation: Json, schemas: Json) -> list[Field]:
    def members(part: Json, where: str) -> list[Field]:
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        return _members(schemas.get(_type(schema), schema), where)

    parameters = [
        Field(p["name"], p["in"], _type(p["schema"]), p.get("required"), p.get("description", ""))
        for p in operation.get("parameters", ())
    ]
    answer = next(iter(operation["responses"].values()))
    return (
        parameters + members(operation.get("requestBody", {}), "body") + members(answer, "answer")
    )


@cache
def _sections(with_gateway: bool) -> tuple[Json, Json]:
    """The routes by their tags, and the types that they name."""
    described, routes = describe(with_gateway), defaultdict(list)
    schemas = described["components"]["schemas"]
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            route = method.upper(), path, operation, _fields(operation, schemas)
            routes[operation["tags"][0]].append(route)
    return routes, {name: fields for name in schemas if (fields := _members(schemas[name], ""))}


@pages.add("GET", "/docs", None, True)
@pages.get("api", None, slow=True)
def reference(call: Call) -> Response:
    routes, types = _sections(bool(call.worker.settings.engines))
    return render(call, "reference", routes=routes, types=types)
