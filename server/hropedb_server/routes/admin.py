"""Looking after a store and its server."""

from dataclasses import asdict
from typing import Annotated

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.protocol import wire
from hropedb.protocol.service import GcReport, Stats
from hropedb.protocol.wire import Json
from hropedb_server import metrics
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes import schemas

routes = Routes("Upkeep")

Seconds = Annotated[float, Field(ge=0, le=10**12)]


class Rule(schemas.Body, total=False):
    prefix: str
    keep_last: int | None
    max_age_seconds: Seconds | None
    max_idle_seconds: Seconds | None
    undo_window_seconds: Seconds | None


class Rules(TypedDict):
    rules: list[Rule]


class Affected(TypedDict):
    doc: str
    id: str


class Damage(TypedDict):
    description: str
    snapshots: list[Affected]


class VerifyReport(TypedDict):
    snapshots: int
    nodes: int
    problems: list[Damage]


class GcQuery(schemas.Query):
    dry_run: bool = False


class Health(TypedDict):
    status: str


@routes.add("GET", "/v1/retention", "read", answers=Rules)
def list_rules(call: Call) -> Json:
    """The retention rules that bear on the caller's documents."""
    return {"rules": [wire.encode_rule(*rule) for rule in call.service.retention().items()]}


@routes.add("PUT", "/v1/retention", "admin", statuses=(204,))
def set_rule(call: Call, body: Rule) -> None:
    """Set the rule that gc applies under a prefix. A rule with no values removes it."""
    call.service.set_retention(*wire.decode_rule(body))


@routes.add("GET", "/v1/stats", "read", answers=Stats, is_slow=True)
def stats(call: Call, query: schemas.Prefixed) -> Json:
    """Counts and sizes of the caller's documents."""
    return asdict(call.service.stats(query.prefix))


@routes.add("POST", "/v1/verify", "admin", answers=VerifyReport, is_slow=True)
def verify(call: Call) -> Json:
    """Read and check the whole store."""
    report = asdict(call.service.verify())
    for damage in report["problems"]:
        damage["snapshots"] = [{"doc": doc, "id": id} for doc, id in damage["snapshots"]]
    return report


@routes.add("POST", "/v1/gc", "admin", answers=GcReport, is_slow=True)
def gc(call: Call, query: GcQuery) -> Json:
    """Apply retention, and drop what nothing reaches."""
    return asdict(call.service.gc(query.dry_run))


@routes.add("POST", "/v1/compact", "admin", statuses=(204,), is_slow=True)
def compact(call: Call) -> None:
    """Return free space to the system. For a folder, the server must have one worker."""
    call.service.compact()


@routes.add("GET", "/metrics", "read", answers=["text/plain"])
def report_metrics(call: Call) -> Response:
    """Prometheus metrics. They are of the whole server, so the token must have no prefix."""
    call.token.require_everywhere("read")
    return Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)


@routes.add("GET", "/healthz", None, answers=Health)
async def check_health(call: Call) -> Json:
    """200 if the store answered within the last moment, as it must have to identify the caller."""
    return {"status": "ok"}
