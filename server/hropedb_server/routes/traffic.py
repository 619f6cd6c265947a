"""The gateway's recordings. A token with a prefix sees the exchanges that its tenant made."""

from typing import Any

from pydantic import Field

from hropedb import limits
from hropedb.errors import NotFoundError
from hropedb.gateway.recording.exchange import Contents, Summary
from hropedb.gateway.recording.holdout import compare
from hropedb.gateway.recording.reading import StoredRecordings, computed
from hropedb.protocol.checks import check_count
from hropedb.protocol.times import decode_time
from hropedb.traffic.explain import explain
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes.refs import Paged

routes = Routes("Traffic")


class Selection(schemas.Query):
    prefix: str = Field("", description="A recorder's prefix, a user's, or one conversation.")
    since: schemas.Time | None = Field(None, description="Requests that arrived from this time.")
    until: schemas.Time | None = Field(None, description="Those recorded before this time.")


class TrafficQuery(Selection, Paged):
    pass


class ExchangeQuery(schemas.Query):
    id: str = Field(description="From the listing.")


class ExplainQuery(Selection):
    limit: int = Field(
        10_000,
        description="Explain the latest this many. `has_earlier` says whether there are more.",
        json_schema_extra={"minimum": 1, "maximum": limits.REQUESTS_PER_HTTP_PLAN.most},
    )


def recordings_for(call: Call, prefix: str = "") -> StoredRecordings:
    """Under the recorder's prefix, a tenant gets its own. Elsewhere, what its token covers."""
    record, name = call.worker.settings.record, prefix.removesuffix("/")
    if record and not call.token.covers(record := record.removesuffix("/")):
        is_recorded = not name or f"{name}/".startswith(f"{record}/")
        if is_recorded and not call.token.covers(name):
            return StoredRecordings(call.worker.store, call.token.prefix, record)
    return StoredRecordings(call.service)


def find_exchange(call: Call, id: str) -> tuple[Summary, Contents]:
    try:
        return recordings_for(call).exchange(id)
    except NotFoundError:
        return StoredRecordings(call.service).exchange(id)


def _times(query: Selection) -> tuple[int | None, int | None]:
    return decode_time(query.since, "since"), decode_time(query.until, "until")


@routes.add("GET", "/v1/traffic", "read", answers=dict[str, Any])
def list_exchanges(call: Call, query: TrafficQuery) -> object:
    """Recorded exchanges with their times and usage, newest first. No content is read."""
    recordings = recordings_for(call, query.prefix)
    found, cursor = recordings.page(query.prefix, *_times(query), query.cursor, query.limit)
    return {"items": [summary.as_json() for summary in found], "cursor": cursor}


@routes.add("GET", "/v1/traffic/exchange", "read", answers=dict[str, Any])
def get_exchange(call: Call, query: ExchangeQuery) -> object:
    """One exchange. `body`, `sent` and `response` are strings, which keep their exact bytes."""
    summary, contents = find_exchange(call, query.id)
    return summary.as_json() | {
        n: v.decode(errors="replace") for n, v in contents._asdict().items()
    }


@routes.add("GET", "/v1/traffic/explain", "read", answers=dict[str, Any], is_slow=True)
def explain_traffic(call: Call, query: ExplainQuery) -> object:
    """Why the recorded requests missed the cache, as `explain --recorded --json` prints it."""
    limits.REQUESTS_PER_HTTP_PLAN.check(check_count(query.limit, "limit", 1))
    recordings = recordings_for(call, query.prefix)
    listed = recordings.latest(query.prefix, *_times(query), query.limit + 1)
    holdout = compare(found := listed[-query.limit :])
    more = {"holdout": holdout and holdout.as_json(), "has_earlier": len(listed) > len(found)}
    return explain(recordings.entries(computed(found))).to_json() | more
