"""Conversations, a message at a time."""

from typing import Any, NotRequired

from pydantic import Field
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb.protocol.operations import Operation
from hropedb.protocol.wire import Json
from hropedb.sdk.chat import Chat
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes.writes import CONDITIONS, OnBranch, commit, expected_head

routes = Routes("Chats")

_WRITE: dict[str, Any] = {"answers": schemas.Snapshot, "headers": CONDITIONS}


class MessagesQuery(OnBranch):
    start: schemas.Count = 0
    stop: schemas.Count | None = None
    last: schemas.Count | None = Field(None, description="In place of a range: the last so many.")


class Messages(TypedDict):
    messages: list[dict[str, Any]]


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


async def _write(call: Call, method: str, branch: str, body: Any, status: int = 200) -> Response:
    recorder: Any = _Recorder()
    write = getattr(Chat(recorder, call.doc, branch), method)
    await call.compute(lambda: write(**body, expect=expected_head(call)))
    return await commit(call, recorder.operations, status)


@routes.add("GET", "/v1/chats/{doc}", "read", answers=Messages)
def read_chat(call: Call, query: MessagesQuery) -> Json:
    """A chat's messages. One that was never made has none."""
    chat = call.db.chat(call.doc, query.branch)
    return {"messages": chat.messages(query.start, query.stop, last=query.last)}


@routes.add("POST", "/v1/chats/{doc}", "write", statuses=(200, 201), **_WRITE)
async def append_to_chat(call: Call, query: OnBranch, body: NewMessages) -> Response:
    """Add messages to a chat, which is made if need be."""
    return await _write(call, "append", query.branch, body)


@routes.add("PATCH", "/v1/chats/{doc}", "write", **_WRITE)
async def rewrite_chat(call: Call, query: OnBranch, body: Rewrite) -> Response:
    """Put messages in place of those from `start` up to `stop`."""
    return await _write(call, "replace", query.branch, body)


@routes.add("POST", "/v1/chat-forks/{doc}", "write", statuses=(201,), **_WRITE)
async def fork_chat(call: Call, query: OnBranch, body: ChatFork) -> Response:
    """Make a branch with all of a chat, or its first so many `messages`."""
    return await _write(call, "fork", query.branch, body, 201)
