"""A route for each `@route` of the `Service`."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from hropedb.errors import InvalidInputError
from hropedb.protocol.codec import CallCodec
from hropedb.protocol.declarations import Route, describe, result_of
from hropedb.protocol.service import ROUTES
from hropedb_server.http import schemas
from hropedb_server.http.call import IF_NONE_MATCH, Call
from hropedb_server.http.routing import Routes

routes = Routes("Reads and upkeep")


def _handler(route: Route, name: str) -> Callable[..., Response]:
    use: schemas.Use = "body" if route.has_body else "query"
    codec, has_doc, call_name = CallCodec(route), "{doc}" in route.path, route.call.__name__
    fields = [f for f in schemas.flattened(route.call, use) if not has_doc or f.attribute != "doc"]
    synonyms = {field.wire.synonym: field.wire.name for field in fields if field.wire.synonym}

    def handle(call: Call, query: Any = None, body: Any = None) -> Response:
        given = dict(body or {})
        if query is not None:
            given = {key: getattr(query, key) for key in query.model_fields_set}
            for synonym in synonyms.keys() & given.keys():
                if synonyms[synonym] in given:
                    raise InvalidInputError(f"give either `{synonyms[synonym]}` or `{synonym}`")
                given[synonyms[synonym]] = given.pop(synonym)
        if has_doc:
            given["doc"] = call.doc
        result = getattr(call.service, call_name)(*codec.arguments.decode(given))
        etag = route.etag and route.etag(result)
        if etag and call.has_etag(etag):
            return Response(status_code=304, headers={"etag": f'"{etag}"'})
        return call.reply(codec.encode_result(result), etag=etag)

    handle.__name__, handle.__doc__ = name, route.call.__doc__
    title = f"{name}_{use}".title().replace("_", "")
    handle.__annotations__ = {use: schemas.object_schema(title, fields, use)} if fields else {}
    return handle


def _answers(route: Route) -> Any:
    result = result_of(route.call)
    if route.answer:
        wrapped = result._replace(wire=result.wire._replace(name=route.answer))
        title = f"{route.call.__name__}_answer".title().replace("_", "")
        return schemas.object_schema(title, [wrapped], "answer")
    return None if result == describe(type(None)) else schemas.schema_of(result, "answer")


for _name, _routes in ROUTES.items():
    for _route in _routes:
        _answer = _answers(_route)
        routes.add(
            _route.method,
            _route.path,
            _route.right,
            answers=_answer,
            statuses=(200, 304) if _route.etag else (200 if _answer else 204,),
            headers=IF_NONE_MATCH if _route.etag else None,
            is_slow=_route.is_slow or _route.is_upkeep,
        )(_handler(_route, _name if _route is _routes[0] else f"{_name}_{_route.method.lower()}"))
