"""Writes that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Callable

from hropedb.server import metrics
from hropedb.server.lanes import Lane, busy
from hropedb.storage.records import Record
from hropedb.versioning.commit import Request
from hropedb.versioning.store import Store

_LARGEST_GROUP = 256
_PARALLEL_WRITERS = 16


class Commits:
    def __init__(self, store: Store, queue_length: int, landed: Callable[[], None]) -> None:
        self._run, self._are_shared = store.committer.run, store.backend.single_writer
        self._queue_length, self._landed = queue_length, landed
        self.lane = Lane("writes", 1 if self._are_shared else _PARALLEL_WRITERS, queue_length)
        self._waiting: list[tuple[Request, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def commit(self, request: Request) -> list[Record | None]:
        if not self._are_shared:
            await self._write([request])
            return request.result()
        if len(self._waiting) >= self._queue_length:
            raise busy("writes are waiting")
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((request, turn))
        self._writer = self._writer or asyncio.create_task(self._write_all())
        await turn
        return request.result()

    async def _write(self, group: list[Request]) -> None:
        await self.lane.run(self._run, group)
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
