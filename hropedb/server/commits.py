"""Writes that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

from hropedb.server import metrics
from hropedb.server.lanes import Lane
from hropedb.storage.records import Record
from hropedb.versioning.commit import Request
from hropedb.versioning.store import Store

_LARGEST_GROUP = 256
_PARALLEL_WRITERS = 12


class Commits:
    """The queue is bounded by the number of requests that a worker lets in."""

    def __init__(self, store: Store, queue_length: int, landed: Callable[[], None]) -> None:
        self._run, self._are_shared = store.committer.run, store.backend.single_writer
        self._landed = landed
        self._lane = Lane("writes", 1 if self._are_shared else _PARALLEL_WRITERS, queue_length)
        self._waiting: list[tuple[Request, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def close(self) -> None:
        self._lane.close()

    async def commit(self, request: Request) -> list[Record | None]:
        await (self._together(request) if self._are_shared else self._apart(request))
        return request.result()

    async def _apart(self, request: Request) -> None:
        """A busy document's writers queue here, where they take no connection from the others."""
        doc = request.operations[0].doc if request.operations else ""
        async with self._turns.setdefault(doc, asyncio.Lock()):
            await self._write([request])

    async def _together(self, request: Request) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((request, turn))
        self._writer = self._writer or asyncio.create_task(self._write_all())
        await turn

    async def _write(self, group: list[Request]) -> None:
        await self._lane.run(self._run, group)
        metrics.WRITES.inc(len(group))
        metrics.TRANSACTIONS.inc()
        self._landed()

    async def _write_all(self) -> None:
        while group := self._waiting[:_LARGEST_GROUP]:
            del self._waiting[:_LARGEST_GROUP]
            try:
                await self._write([request for request, _ in group])
            except Exception as error:
                for request, _ in group:
                    request.outcome = request.outcome or error
            for _, turn in group:
                if not turn.cancelled():
                    turn.set_result(None)
        self._writer = None
