"""A chat message history for LangChain: `HropeChatMessageHistory(session_id, db)`."""

from collections.abc import Sequence
from typing import Any

from hropedb.extras import needs_extra
from hropedb.integrations.connection import Adapter, Location
from hropedb.integrations.names import session_doc
from hropedb.protocol.messages import to_lines

with needs_extra("langchain"):
    from langchain_core.chat_history import BaseChatMessageHistory
    from langchain_core.messages import (
        BaseMessage,
        convert_to_messages,
        message_to_dict,
        messages_from_dict,
    )

__all__ = ["HropeChatMessageHistory"]

_ROLES = {"human": "user", "ai": "assistant", "chat": None}


def _role(message_type: str) -> str | None:
    """What other chats call the author. None for a `ChatMessage`, which has a role of its own."""
    whole = message_type.removesuffix("MessageChunk").lower()
    return _ROLES.get(whole, whole)


def _stored(message: BaseMessage) -> dict[str, Any]:
    """LangChain's own fields, after the role by which `grep` and chat windows know a message."""
    (checked,) = convert_to_messages([message])
    return {"role": _role(checked.type), **message_to_dict(checked)["data"]}


def _loaded(stored: dict[str, Any]) -> BaseMessage:
    if "additional_kwargs" not in stored:  # a plain message, which another program wrote
        return convert_to_messages([stored])[0]
    if stored.get("role") == _role(stored["type"]):
        del stored["role"]
    return messages_from_dict([{"type": stored["type"], "data": stored}])[0]


class HropeChatMessageHistory(Adapter, BaseChatMessageHistory):
    """The messages of one conversation, kept as the chat `prefix`/`session_id`, which is `chat`.

    `db` is a folder, a URL, or a database of either interface, and `token` is for a server.
    `branch` opens a fork. Each change is one snapshot. The async methods run in threads.
    """

    def __init__(
        self,
        session_id: str,
        db: Location,
        *,
        prefix: str = "histories",
        branch: str = "main",
        token: str | None = None,
    ) -> None:
        super().__init__()
        self._connect(db, token)
        self.session_id = session_id
        self.chat = self._db.chat(session_doc(prefix, session_id), branch)

    @property
    def messages(self) -> list[BaseMessage]:
        """All of them, in one read. Assigning a list replaces them, in one commit."""
        return list(map(_loaded, self.chat.messages()))

    @messages.setter
    def messages(self, messages: Sequence[BaseMessage]) -> None:
        branch = self.chat.branch
        self._db.put(branch.doc, to_lines(map(_stored, messages)), branch=branch.name)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Appends them in one commit. Raises `InvalidInputError` for a field that is not JSON."""
        if stored := list(map(_stored, messages)):
            self.chat.append(stored)

    def clear(self) -> None:
        """Removes every message. Earlier snapshots keep them, until `Database.erase`."""
        if len(self.chat):
            self.chat.clear()
