"""Conversations, a message at a time."""

from typing import Any, NotRequired

from starlette.responses import Response

from hropedb.errors import AlreadyExistsError, NotFoundError
from hropedb.protocol.operations import Operation, Write
from hropedb.sdk.chat import Chat
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.problems import with_status
from hropedb_server.http.routing import Routes
from hropedb_server.routes.writes import CONDITIONS, OnBranch, commit, expected_head

routes = Routes("Chats")

_WRITE: dict[str, Any] = {"answers": schemas.Snapshot, "headers": CONDITIONS}
_MAY_MAKE = _WRITE | {"headers": CONDITIONS | {"If-None-Match": "With *, the chat must be new."}}


class NewMessages(schemas.Noted):
    messages: schemas.Items[dict[str, Any]]


class Rewrite(NewMessages):
    start: schemas.Count
    stop: schemas.Count


class ChatFork(schemas.Noted):
    name: str
    messages: NotRequired[schemas.Count | None]


class _Recorder:
    """Stands in for the service, so that `Chat` says what its writes are in one place only."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def commit(self, operations: list[Operation], key: str | None) -> list[None]:
        self.operations += operations
        return [None]


async def _operations(call: Call, method: str, branch: str, body: Any) -> list[Operation]:
    recorder: Any = _Recorder()
    write = getattr(Chat(recorder, call.doc, branch), method)
    await call.compute(lambda: write(**body, expect=expected_head(call)))
    operations: list[Operation] = recorder.operations
    return operations


async def _write(call: Call, method: str, branch: str, body: Any, status: int = 200) -> Response:
    return await commit(call, await _operations(call, method, branch, body), status)


@routes.add("POST", "/v1/chats/{doc}", "write", statuses=(200, 201), **_MAY_MAKE)
async def append_to_chat(call: Call, query: OnBranch, body: NewMessages) -> Response:
    """Add messages to a chat, which is made if need be."""
    must_exist, must_be_new = (call.headers.get(h) == "*" for h in ("if-match", "if-none-match"))
    op: Any = (await _operations(call, "append", query.branch, body))[0]
    op.create = not must_exist
    if must_be_new:
        place = op.doc, op.branch, op.expect, op.note
        op = Write(*place, content=op.content, kind="text", create=op.create, fresh=True)
    try:
        return await commit(call, [op])
    except (AlreadyExistsError, NotFoundError) as error:
        raise (with_status(error, 412) if must_exist or must_be_new else error) from None


@routes.add("PATCH", "/v1/chats/{doc}", "write", **_WRITE)
async def rewrite_chat(call: Call, query: OnBranch, body: Rewrite) -> Response:
    """Put messages in place of those from `start` up to `stop`."""
    return await _write(call, "replace", query.branch, body)


@routes.add("POST", "/v1/chat-forks/{doc}", "write", statuses=(201,), **_WRITE)
async def fork_chat(call: Call, query: OnBranch, body: ChatFork) -> Response:
    """Make a branch with all of a chat, or its first so many `messages`."""
    return await _write(call, "fork", query.branch, body, 201)
