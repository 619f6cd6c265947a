"""Writes that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections import deque
from collections.abc import Callable

from hropedb.storage.records import Record
from hropedb.versioning.commit import Committer, Request
from hropedb_server import metrics
from hropedb_server.background.thread_pool import ThreadPool

_PARALLEL_WRITERS = 12


class Commits:
    """The committer's queues, with no thread for each who waits. `max_requests` bounds them."""

    def __init__(self, committer: Committer, queue_length: int, landed: Callable[[], None]) -> None:
        self._committer, self._landed = committer, landed
        self._pool = ThreadPool("writes", _PARALLEL_WRITERS, queue_length)
        self._queues: dict[str, tuple[deque[Request], asyncio.Task[None]]] = {}
        self._turns: dict[Request, asyncio.Future[None]] = {}

    def close(self) -> None:
        self._pool.close()

    async def commit(self, request: Request) -> list[Record | None]:
        name = self._committer.queue_name(request)
        if name not in self._queues:
            self._queues[name] = deque(), asyncio.create_task(self._write_all(name))
        self._queues[name][0].append(request)
        turn = self._turns[request] = asyncio.get_running_loop().create_future()
        await turn
        return request.result()

    async def _write_all(self, name: str) -> None:
        waiting, _ = self._queues[name]
        while waiting:
            await self._write(self._committer.take_group(waiting))
        del self._queues[name]

    async def _write(self, group: list[Request]) -> None:
        try:
            await self._pool.run(self._committer.run, group)
        except Exception as error:
            for request in group:
                request.outcome = request.outcome or error
        else:
            metrics.WRITES.inc(len(group))
            metrics.TRANSACTIONS.inc()
            self._landed()
        for request in group:
            if not (turn := self._turns.pop(request)).cancelled():
                turn.set_result(None)
