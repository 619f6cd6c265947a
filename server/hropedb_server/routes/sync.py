"""The private protocol behind push, pull, and the client's rewriting of a large document."""

from starlette.responses import Response

from hropedb.sync import wire
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes

routes = Routes("Sync")


class SyncQuery(schemas.Query):
    call: str


@routes.add(
    "POST",
    "/v1/sync",
    "read",
    takes=[wire.MEDIA_TYPE, "application/octet-stream"],
    answers=[wire.MEDIA_TYPE],
)
async def sync(call: Call, query: SyncQuery) -> Response:
    """One step of a push or a pull. Private: its messages may change with any release.

    Each step needs read or write rights to every document that it names.
    """
    peer, request = call.service.sync_peer(), await call.read()
    reply = await call.worker.slow.run(wire.answer, peer, query.call, request)
    call.hold(len(reply))
    return Response(reply, media_type=wire.MEDIA_TYPE)
