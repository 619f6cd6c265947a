"""Looking after a store and its server."""

from typing import Annotated

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.protocol import wire
from hropedb.protocol.wire import Json
from hropedb_server import metrics
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes

routes = Routes("Reads and upkeep")

Seconds = Annotated[float, Field(ge=0, le=10**12)]


class Rule(schemas.Body, total=False):
    prefix: str
    keep_last: int | None
    max_age_seconds: Seconds | None
    max_idle_seconds: Seconds | None
    undo_window_seconds: Seconds | None


class Rules(TypedDict):
    rules: list[Rule]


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


@routes.add("GET", "/metrics", "read", answers=["text/plain"])
def report_metrics(call: Call) -> Response:
    """Prometheus metrics. They are of the whole server, so the token must have no prefix."""
    call.token.require_everywhere("read")
    return Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)


@routes.add("GET", "/healthz", None, answers=Health)
async def check_health(call: Call) -> Json:
    """200 if the store answered within the last moment, as it must have to identify the caller."""
    return {"status": "ok"}
