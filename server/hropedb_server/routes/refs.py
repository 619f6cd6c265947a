"""Listings of branches and tags."""

from pydantic import Field

from hropedb import limits
from hropedb.protocol.codec import record_codec
from hropedb.protocol.service import Page
from hropedb.storage.records import Ref
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes

routes = Routes("Reads and upkeep")

_PAGE = schemas.record_schema(Page[Ref])
_encode = record_codec(Page[Ref]).encode


class Paged(schemas.Query):
    cursor: str | None = Field(None, description="From the page before.")
    limit: int = Field(100, json_schema_extra={"minimum": 1, "maximum": limits.PAGE_ITEMS.most})


class RefsQuery(Paged):
    name: str | None = Field(None, description="Only this one, which must exist.")


@routes.add("GET", "/v1/refs/{doc}", "read", answers=_PAGE)
def list_refs(call: Call, query: RefsQuery) -> object:
    """Branches and tags, by name."""
    if query.name is not None:
        return _encode(Page([call.service.ref(call.doc, query.name)], None))
    return _encode(call.service.refs(call.doc, query.cursor, query.limit))


def _only(call: Call, query: Paged, is_tag: bool) -> object:
    return _encode(call.service.refs(call.doc, query.cursor, query.limit, is_tag))


@routes.add("GET", "/v1/branches/{doc}", "read", answers=_PAGE)
def list_branches(call: Call, query: Paged) -> object:
    """Branches, by name."""
    return _only(call, query, is_tag=False)


@routes.add("GET", "/v1/tags/{doc}", "read", answers=_PAGE)
def list_tags(call: Call, query: Paged) -> object:
    """Tags and labels, by name."""
    return _only(call, query, is_tag=True)


@routes.add("GET", "/v1/labels/{doc}", "read", answers=_PAGE)
def list_labels(call: Call, query: Paged) -> object:
    """Labels, by name. `/v1/moves` gives the history of one."""
    refs, cursor = call.service.refs(call.doc, query.cursor, query.limit, True)
    return _encode(Page([ref for ref in refs if ref.is_label], cursor))
