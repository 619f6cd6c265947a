"""A session for the OpenAI Agents SDK: `Runner.run(agent, text, session=HropeSession(id, db))`."""

import asyncio
from functools import partial
from typing import Any, cast

from hropedb import InvalidInputError
from hropedb.extras import needs_extra
from hropedb.integrations.connection import Adapter, Location
from hropedb.integrations.names import session_doc
from hropedb.protocol.checks import check_count

with needs_extra("openai-agents"):
    from agents import TResponseInputItem
    from agents.memory.session import SessionABC, await_session_mutation
    from agents.memory.session_settings import SessionSettings, resolve_session_limit

__all__ = ["HropeSession"]


class HropeSession(Adapter, SessionABC):
    """The items of one conversation, kept as the chat `prefix`/`session_id`, which is `chat`.

    `db` is a folder, a URL, or a database of either interface, and `token` is for a server.
    `branch` opens a fork. Each change is one snapshot. Tasks and processes may share a session.
    """

    def __init__(
        self,
        session_id: str,
        db: Location,
        *,
        prefix: str = "sessions",
        branch: str = "main",
        token: str | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self._connect(db, token)
        self.session_id, self._prefix = session_id, prefix
        self.session_settings = SessionSettings().resolve(session_settings)
        self.chat = self._db.chat(session_doc(prefix, session_id), branch)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The last `limit` items, or as many as the settings say, or all. It reads no others."""
        last = resolve_session_limit(limit, self.session_settings)
        read = partial(self.chat.messages, last=None if last is None else max(last, 0))
        return cast(list[TResponseInputItem], await asyncio.to_thread(read))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Appends them in one commit. Raises `InvalidInputError` for one that is not JSON."""
        if items:
            await await_session_mutation(asyncio.to_thread(self.chat.append, items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Removes the last item and returns it, or None. Two callers never get the same one."""
        item = await await_session_mutation(asyncio.to_thread(self.chat.pop))
        return cast(TResponseInputItem | None, item)

    async def clear_session(self) -> None:
        """Removes every item. Earlier snapshots keep them, until `Database.erase`."""
        await await_session_mutation(asyncio.to_thread(self._clear))

    def _clear(self) -> None:
        if len(self.chat):
            self.chat.clear()

    async def fork(
        self, name: str, *, turn: int | None = None, items: int | None = None
    ) -> "HropeSession":
        """A session on the new branch `name`, on this one's connection. It copies nothing.

        It has all that came before the user's message number `turn`, counted from 1 as the SDK
        counts, or the first so many `items`, or else everything. Finding a turn reads the session.
        Raises `InvalidInputError` if there is no such turn, `AlreadyExistsError` if the name is
        taken, and `NotFoundError` if nothing was ever added to the session.
        """
        if turn is not None and items is not None:
            raise InvalidInputError("give either `turn` or `items`")
        await await_session_mutation(asyncio.to_thread(self._fork, name, turn, items))
        settings = self.session_settings
        return HropeSession(
            self.session_id, self._db, prefix=self._prefix, branch=name, session_settings=settings
        )

    def _fork(self, name: str, turn: int | None, items: int | None) -> None:
        if turn is None:
            self.chat.fork(name, messages=items)
            return
        head = self.chat.head
        held = self._db.chat(head.doc, at=head).messages()
        starts = [number for number, item in enumerate(held) if item.get("role") == "user"]
        if check_count(turn, "turn", 1) > len(starts):
            raise InvalidInputError(f"there is no turn {turn}: the session has {len(starts)}")
        self.chat.fork(name, messages=starts[turn - 1], expect=head)
