"""Listings, and what is known about snapshots."""

from collections.abc import Callable
from typing import Generic, TypeVar

from pydantic import ConfigDict, Field
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.protocol import service, wire
from hropedb.protocol.checks import meta_text
from hropedb.protocol.times import decode_time
from hropedb.protocol.wire import Json
from hropedb.rope.content import Kind
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes import schemas
from hropedb_server.routes.checkout import AtQuery

T = TypeVar("T")

routes = Routes("History")


class Page(TypedDict, Generic[T]):
    """`cursor` gets the next page, and is null after the last. A page may be short, or empty."""

    items: list[T]
    cursor: str | None


class Document(TypedDict):
    name: str
    kind: Kind


class Ref(TypedDict):
    name: str
    snapshot: str
    is_tag: bool
    time: schemas.Time


class DocsQuery(schemas.Prefixed, schemas.Paged):
    pass


class HeadsQuery(DocsQuery, AtQuery):
    pass


class RefsQuery(schemas.Paged):
    name: str | None = Field(None, description="Only this one, which must exist.")


class LogQuery(AtQuery, schemas.Paged):
    pass


class LengthQuery(AtQuery):
    unit: schemas.Unit | None = None


class MovesQuery(schemas.Paged):
    branch: str = "main"


class SearchQuery(DocsQuery):
    doc: str | None = None
    author: str | None = None
    since: schemas.Time | None = None
    until: schemas.Time | None = Field(None, description="Exclusive.")
    meta: schemas.MetaText | None = Field(None, description="JSON. Each key must be equal.")


class SearchBody(SearchQuery):
    model_config = ConfigDict(strict=True)

    meta: schemas.Meta | None = None


def _page(page: service.Page[T], encode: Callable[[T], Json]) -> Json:
    return {"items": list(map(encode, page.items)), "cursor": page.cursor}


@routes.add("GET", "/v1/snapshots/{doc}", "read", answers=schemas.Snapshot)
def get_snapshot(call: Call, query: AtQuery) -> Response:
    """A snapshot, without its content."""
    record = call.service.resolve(query.place(call.doc))
    return call.reply(wire.encode_record(record), etag=record.id)


@routes.add("GET", "/v1/lengths/{doc}", "read", answers=schemas.Length)
def measure(call: Call, query: LengthQuery) -> Json:
    """A snapshot's length, in any unit."""
    return {"length": call.service.measure(query.place(call.doc), query.unit)}


@routes.add("GET", "/v1/docs", "read", answers=Page[Document])
def list_documents(call: Call, query: DocsQuery) -> Json:
    """Documents, by name."""
    return _page(call.service.docs(query.prefix, query.cursor, query.limit), lambda d: d._asdict())


@routes.add("GET", "/v1/heads", "read", answers=Page[schemas.Snapshot])
def list_heads(call: Call, query: HeadsQuery) -> Json:
    """For each document that has some branch or tag, its snapshot."""
    _, ref, as_of_us = query.place("")
    found = call.service.heads(query.prefix, ref, as_of_us, query.cursor, query.limit)
    return _page(found, wire.encode_record)


@routes.add("GET", "/v1/refs/{doc}", "read", answers=Page[Ref])
def list_refs(call: Call, query: RefsQuery) -> Json:
    """Branches and tags, by name."""
    if query.name is not None:
        return _page(service.Page([call.service.ref(call.doc, query.name)], None), wire.encode_ref)
    return _page(call.service.refs(call.doc, query.cursor, query.limit), wire.encode_ref)


def _only(call: Call, query: schemas.Paged, is_tag: bool) -> Json:
    refs, cursor = call.service.refs(call.doc, query.cursor, query.limit)
    return _page(service.Page([r for r in refs if r.is_tag == is_tag], cursor), wire.encode_ref)


@routes.add("GET", "/v1/branches/{doc}", "read", answers=Page[Ref])
def list_branches(call: Call, query: schemas.Paged) -> Json:
    """Branches, by name."""
    return _only(call, query, is_tag=False)


@routes.add("GET", "/v1/tags/{doc}", "read", answers=Page[Ref])
def list_tags(call: Call, query: schemas.Paged) -> Json:
    """Tags, by name."""
    return _only(call, query, is_tag=True)


@routes.add("GET", "/v1/log/{doc}", "read", answers=Page[schemas.Snapshot])
def log(call: Call, query: LogQuery) -> Json:
    """A snapshot and its ancestors, newest first."""
    found = call.service.log(query.place(call.doc), query.cursor, query.limit)
    return _page(found, wire.encode_record)


@routes.add("GET", "/v1/moves/{doc}", "read", answers=Page[schemas.Move])
def list_moves(call: Call, query: MovesQuery) -> Json:
    """Where a branch has been within the undo window, newest first."""
    found = call.service.moves(call.doc, query.branch, query.cursor, query.limit)
    return _page(found, wire.encode_move)


@routes.add("GET", "/v1/snapshots", "read", answers=Page[schemas.Snapshot])
def search(call: Call, query: SearchQuery) -> Json:
    """Search the catalog, newest first."""
    times = decode_time(query.since, "since"), decode_time(query.until, "until")
    asked = service.Query(query.doc, query.prefix, query.author, *times, meta_text(query.meta))
    return _page(call.service.search(asked, query.cursor, query.limit), wire.encode_record)


@routes.add("POST", "/v1/searches", "read", answers=Page[schemas.Snapshot])
def search_by_body(call: Call, body: SearchBody) -> Json:
    """The same search, for a `meta` that is too long for a URL."""
    return search(call, body)
