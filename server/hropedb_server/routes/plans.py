"""The planner, which keeps nothing between calls and reads nothing from the store."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from hropedb import limits
from hropedb.planner import METHODS, plan
from hropedb.protocol.wire import Json
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes

routes = Routes("Plans")


class PlanOptions(schemas.Body):
    method: NotRequired[Annotated[str, WithJsonSchema({"type": "string", "enum": list(METHODS)})]]
    pin: NotRequired[schemas.Count]
    pin_at: NotRequired[Literal["end", "start"]]
    window: NotRequired[schemas.Count | None]
    seed: NotRequired[schemas.Count]


class PlanRequest(PlanOptions):
    """Each request lists chunk ids, most relevant first. `weights` gives each id's tokens."""

    requests: Annotated[
        schemas.Items[schemas.Items[str | int]], schemas.at_most(limits.REQUESTS_PER_HTTP_PLAN)
    ]
    weights: NotRequired[schemas.ByName[int] | None]


class Plan(TypedDict):
    orders: list[list[str | int]]
    schedule: list[int]
    reused: list[int]
    total: int
    cost: int
    baseline_cost: int
    lower_bound: int
    saving: float
    gap: float


@routes.add("POST", "/v1/plans", "read", answers=Plan, is_slow=True)
def make_plan(call: Call, body: PlanRequest) -> Json:
    """Order each request's chunks, and the requests, so that a prefix cache computes least."""
    arguments: Any = dict(body)
    if weights := body.get("weights"):  # JSON's keys are strings, even for ids that are numbers
        numbers = {id for request in body["requests"] for id in request if isinstance(id, int)}
        arguments["weights"] = weights | {n: weights[str(n)] for n in numbers if str(n) in weights}
    made = plan(**arguments)
    return {name: getattr(made, name) for name in Plan.__annotations__}
