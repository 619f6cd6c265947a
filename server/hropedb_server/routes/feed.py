"""The change log, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic import Field
from starlette.responses import Response, StreamingResponse

from hropedb import limits
from hropedb.errors import HropeError
from hropedb.protocol import codec, wire
from hropedb.protocol.checks import check_count
from hropedb.protocol.validation import parse_json
from hropedb.storage import log
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.problems import problem

routes = Routes("Changes")

_GAP = "event: gap\ndata: {}\n\n"
_HEARTBEAT_SECONDS = 15
_REST_SECONDS = 0.02  # under many writes, a feed takes them in bunches


class FeedQuery(schemas.Query):
    prefix: str = Field("", description="Only names that begin with this.")
    after: schemas.Count | None = Field(None, description="A position. The default is now.")
    attrs: bool = Field(False, description="Changes of attributes too.")


@routes.add(
    "GET",
    "/v1/feed",
    "read",
    answers=["text/event-stream"],
    headers={"Last-Event-ID": "The position to resume after. It overrides `after`."},
)
def feed(call: Call, query: FeedQuery) -> Response:
    """The moves of branches and tags as they happen, as server-sent events.

    Each event's id is its position. A `gap` event says that some changes can't be told: gc has
    dropped them, or a failover has lost that position. A `problem` event ends the feed.
    """
    after = query.after
    if resumed := call.headers.get("last-event-id"):
        after = parse_json(resumed, "Last-Event-ID")
    newest = call.service.changes(query.prefix, None, 1)[1]
    position = newest if after is None else check_count(after, "Last-Event-ID")
    is_lost, is_whole = call.worker.store.backend.read(
        lambda reader: (log.is_lost(reader, position), log.is_whole_since(reader, position))
    )
    events = _events(call, query, newest if is_lost else position, not is_whole)
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(events, headers=headers, media_type="text/event-stream")


def _read(call: Call, query: FeedQuery, after: int) -> tuple[str, int]:
    limit = limits.PAGE_ITEMS.most // 10
    moves, position, missed_purge = call.service.changes(query.prefix, after, limit, query.attrs)
    events = [f"id: {m.position}\ndata: {wire.dumps(codec.encode(m))}\n\n" for m in moves]
    return _GAP * missed_purge + "".join(events), position


async def _events(call: Call, query: FeedQuery, position: int, has_gap: bool) -> AsyncIterator[str]:
    worker, clock = call.worker, asyncio.get_running_loop().time
    yield f"retry: 1000\nid: {position}\n\n"
    if has_gap:
        yield _GAP
    heartbeat_at = clock() + _HEARTBEAT_SECONDS
    try:
        while not worker.is_draining:
            moved, before = worker.upkeep.moved, position
            call.token = await worker.authenticator.identify(call.headers)
            events, position = await worker.quick.run_admitted(_read, call, query, position)
            if events or clock() >= heartbeat_at:
                yield events or f"id: {position}\n\n"
                heartbeat_at = clock() + _HEARTBEAT_SECONDS
            if position == before:
                await asyncio.sleep(_REST_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(heartbeat_at):
                        await moved.wait()
    except HropeError as error:
        yield f"event: problem\ndata: {wire.dumps(problem(error))}\n\n"
