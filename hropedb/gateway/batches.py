"""Gathers requests that arrive together, so that the planner lays them out as one window."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from hropedb.gateway.chat import Items
from hropedb.planner import OnlinePlanner

_LARGEST_BATCH = 256


@dataclass
class _Batch:
    members: list[tuple[Items, "asyncio.Future[list[Any]]"]] = field(default_factory=list)
    timers: list[asyncio.TimerHandle] = field(default_factory=list)


class Batcher:
    """Only requests of one context wait together, and none waits past its own deadline."""

    def __init__(self, planner: OnlinePlanner) -> None:
        self._planner = planner
        self._open: dict[bytes, _Batch] = {}
        self._placing: set[asyncio.Task[None]] = set()

    async def order(self, items: Items, deadline: float) -> list[str]:
        """The items in prompt order. `deadline` is on the event loop's clock."""
        if not items.weights:
            return []
        loop = asyncio.get_running_loop()
        batch = self._open.setdefault(items.context, _Batch())
        answer: asyncio.Future[list[Any]] = loop.create_future()
        batch.members.append((items, answer))
        batch.timers.append(loop.call_at(deadline, self._close, items.context))
        if len(batch.members) == _LARGEST_BATCH:
            self._close(items.context)
        return await answer

    def _close(self, context: bytes) -> None:
        batch = self._open.pop(context)
        for timer in batch.timers:
            timer.cancel()
        task = asyncio.create_task(self._place(context, batch))
        self._placing.add(task)
        task.add_done_callback(self._placing.discard)

    async def _place(self, context: bytes, batch: _Batch) -> None:
        members = [(items, answer) for items, answer in batch.members if not answer.cancelled()]
        requests = [list(items.weights) for items, _ in members]
        weights = {name: weight for items, _ in members for name, weight in items.weights.items()}
        try:
            plan = await asyncio.to_thread(self._planner.place, requests, weights, context=context)
        except Exception as error:
            for _, answer in members:
                if not answer.cancelled():
                    answer.set_exception(error)
            return
        for index in plan.schedule:
            if not (answer := members[index][1]).cancelled():
                answer.set_result(plan.orders[index])
