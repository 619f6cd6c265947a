"""Results that may take seconds. The page comes at once, says so, and asks again."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import wait
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from hropedb.storage import ahead
from hropedb_server.background.thread_pool import busy
from hropedb_server.http.call import Call
from hropedb_server.worker import Worker

T = TypeVar("T")

PATIENCE_SECONDS = 0.1
_UNCLAIMED_SECONDS, _MOST_RUNNING, _MOST_KEPT = 60, 4, 32


class _Job:
    def __init__(self, work: Callable[[], Any], fresh_seconds: float) -> None:
        self.stale_at = math.inf
        self._fresh_seconds = fresh_seconds
        self.future = ahead.start(work)
        self.future.add_done_callback(lambda _: self._expire_in(_UNCLAIMED_SECONDS))

    def _expire_in(self, seconds: float) -> None:
        self.stale_at = min(self.stale_at, time.monotonic() + seconds)

    def take(self) -> Any:
        self._expire_in(0 if self.future.exception() else self._fresh_seconds)
        return self.future.result()


_jobs: WeakKeyDictionary[Worker, dict[Hashable, _Job]] = WeakKeyDictionary()
_lock = threading.Lock()


def result_of(call: Call, key: Hashable, work: Callable[[], T], fresh_seconds: float) -> T | None:
    """None while it is under way. A result serves the same token for `fresh_seconds`."""
    key = call.token.id, key
    with _lock:
        jobs = _jobs.setdefault(call.worker, {})
        job = jobs.pop(key, None)
        if job is None or job.stale_at <= time.monotonic():
            ended = [name for name, each in jobs.items() if each.future.done()]
            if len(jobs) - len(ended) >= _MOST_RUNNING:
                raise busy("reports are being worked out")
            for name in ended[:-_MOST_KEPT]:
                del jobs[name]
            job = _Job(work, fresh_seconds)
        jobs[key] = job
    result: T | None = job.take() if wait([job.future], PATIENCE_SECONDS).done else None
    return result
