"""Writes to conversations, a message at a time."""

from typing import Any, NotRequired

from starlette.responses import Response

from hropedb.errors import AlreadyExistsError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.sdk.chat import popped_message
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.problems import with_status
from hropedb_server.routes.writes import (
    CONDITIONS,
    OnBranch,
    commit,
    commit_conditionally,
    operation,
    perform,
)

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


class NotedOnBranch(OnBranch, schemas.NotedQuery):
    pass


class Popped(schemas.Body):
    message: dict[str, Any] | None


@routes.add("POST", "/v1/chats/{doc}", "write", statuses=(200, 201), **_MAY_MAKE)
async def append_to_chat(call: Call, query: OnBranch, body: NewMessages) -> Response:
    """Add messages to a chat, which is made if need be."""
    must_exist, must_be_new = (call.headers.get(h) == "*" for h in ("if-match", "if-none-match"))
    given: Any = await call.compute(
        lambda: operation(call, "append_messages", {**vars(query), **body})
    )
    op = given.as_append()
    op.create = not must_exist
    if must_be_new:
        place = op.doc, op.branch, op.expect, op.note
        op = ops.Write(*place, content=op.content, kind="text", create=op.create, fresh=True)
    try:
        return await commit(call, [op])
    except (AlreadyExistsError, NotFoundError) as error:
        raise (with_status(error, 412) if must_exist or must_be_new else error) from None


@routes.add("PATCH", "/v1/chats/{doc}", "write", **_WRITE)
async def rewrite_chat(call: Call, query: OnBranch, body: Rewrite) -> Response:
    """Put messages in place of those from `start` up to `stop`."""
    return await perform(call, "replace_messages", {**vars(query), **body})


@routes.add("DELETE", "/v1/chats/{doc}", "write", statuses=(200, 201), **_WRITE)
async def clear_chat(call: Call, query: NotedOnBranch) -> Response:
    """Remove every message. The chat and its history stay."""
    return await perform(call, "write", {**vars(query), "content": "", "kind": "text"})


@routes.add("POST", "/v1/chat-pops/{doc}", "write", answers=Popped, headers=CONDITIONS)
async def pop_message(call: Call, query: NotedOnBranch) -> Response:
    """Remove the last message, and give it. It is null if there was none."""
    [record] = await commit_conditionally(call, [operation(call, "pop_message", vars(query))])
    if record is None:
        return call.reply({"message": None})
    message = await call.worker.quick.run_admitted(popped_message, call.service, record)
    return call.reply({"message": message}, etag=record.id)


@routes.add("POST", "/v1/chat-forks/{doc}", "write", statuses=(201,), **_WRITE)
async def fork_chat(call: Call, query: OnBranch, body: ChatFork) -> Response:
    """Make a branch with all of a chat, or its first so many `messages`."""
    name = "fork" if body.get("messages") is None else "fork_chat"
    return await perform(call, name, {**vars(query), **body}, 201)
