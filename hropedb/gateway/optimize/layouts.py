"""What workers share through the store: layouts, and a log of what each has learnt.

A layout says what was done to a message or to a conversation's tools, in positions and hashes. It
is durable before its request leaves, and the first one written under a key wins. A lesson tells
the other workers what a request put into the engine's cache, and may be lost.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hropedb.errors import ConflictError, HropeError
from hropedb.gateway import metrics
from hropedb.limits import GATEWAY_LESSONS, LAYOUT_IDLE_DAYS
from hropedb.storage.backend import Backend, Reader, Writer
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.versioning import expiring

_log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_LAYOUT_SECONDS = (LAYOUT_IDLE_DAYS.most + 1) * _DAY_SECONDS  # one in use is renewed once a day
_CACHED_LAYOUTS = 50_000
_LESSON_COUNT = b"lessons"

Lesson = tuple[str, Any]
"""A topic, and what its learner takes."""


class Layouts:
    """One worker's view of the shared state. Safe across threads."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.cached = BoundedCache[str, tuple[float, Any]](_CACHED_LAYOUTS)
        self.learners: dict[str, Callable[[Any], object]] = {}
        """For each topic, what takes another worker's lessons."""
        self._worker = secrets.token_bytes(8)
        self._lessons_read = 0
        self._reading = threading.Lock()

    def catch_up(self) -> None:
        """Learns what other workers have logged. Costs one read if there is nothing."""
        with self._reading, tolerating_store_errors():
            self._lessons_read, batches = self.backend.peek(self._unread)
            for worker, lessons in batches:
                for topic, lesson in lessons if worker != self._worker else ():
                    if learner := self.learners.get(topic):
                        learner(lesson)

    def _unread(self, reader: Reader) -> tuple[int, list[Any]]:
        count: int = expiring.get(reader, _LESSON_COUNT) or 0
        read = self._lessons_read if self._lessons_read <= count else 0
        numbers = range(max(read, count - GATEWAY_LESSONS.most), count)
        batches = (expiring.get(reader, _lesson_key(number)) for number in numbers)
        return count, [batch for batch in batches if batch]

    def write(self, changes: dict[str, tuple[Any, Any]], lessons: list[Lesson]) -> None:
        """Replaces each old value with its new one, or raises `ConflictError` and writes none."""
        keys = {_layout_key(key): change for key, change in changes.items()}

        def write(writer: Writer) -> int | None:
            for key, (old, new) in keys.items():
                if (held := expiring.get(writer, key)) and held[1] not in (old, new):
                    raise ConflictError("another worker has laid this request out")
                expiring.put(writer, key, (time.time(), new), _LAYOUT_SECONDS)
            if not lessons:
                return None
            number: int = expiring.get(writer, _LESSON_COUNT) or 0
            expiring.put(writer, _lesson_key(number), (self._worker, lessons), _DAY_SECONDS)
            expiring.put(writer, _LESSON_COUNT, number + 1, _LAYOUT_SECONDS)
            return number

        locks = map(expiring.lock_name, [*keys, *[_LESSON_COUNT] * bool(lessons)])
        number = self.backend.write(write, list(locks))
        with self._reading:
            if number == self._lessons_read:
                self._lessons_read += 1


class Decisions:
    """The layouts that one request reads and makes. Nothing is written before `commit`.

    Values are lists, strings and numbers, which read back equal.
    """

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._read: dict[str, Any] = {}
        self._made: dict[str, Any] = {}
        self._renewed: dict[str, Any] = {}
        self._final: list[str] = []
        self._lessons: list[Lesson] = []
        self._has_caught_up = False

    def get(self, key: str, *, is_final: bool = True) -> Any:
        """A layout, or None. One that `is_final` never changes, so a worker reads it once a day."""
        now = time.time()
        held = self._layouts.cached.get(key)
        if held is None or held[0] < now - _DAY_SECONDS:
            held = self._layouts.backend.peek(lambda reader: expiring.get(reader, _layout_key(key)))
            if is_final:
                self._final.append(key)
            if held and held[0] < now - _DAY_SECONDS:
                self._renewed[key] = held[1]
            elif held and is_final:
                self._layouts.cached.put(key, held)
        self._read[key] = value = held[1] if held else None
        return value

    def put(self, key: str, value: object) -> None:
        """Makes or replaces a layout that `get` was asked for."""
        self._made[key] = value

    def assume(self, key: str, value: object) -> None:
        """Remembers, in this worker only, a layout that every worker would arrive at."""
        self._layouts.cached.put(key, (time.time(), value))

    def catch_up(self) -> None:
        if not self._has_caught_up:
            self._has_caught_up = True
            self._layouts.catch_up()

    def teach(self, topic: str, lesson: object) -> None:
        self._lessons.append((topic, lesson))

    def commit(self) -> None:
        """One write at most. Raises `ConflictError` if another worker decided otherwise first."""
        values = self._renewed | self._made
        changes = {key: (self._read[key], value) for key, value in values.items()}
        if self._made:
            self._layouts.write(changes, self._lessons)
        elif changes or self._lessons:
            with tolerating_store_errors():
                self._layouts.write(changes, self._lessons)
        for key in self._final:
            if key in self._made:
                self.assume(key, self._made[key])


@contextmanager
def tolerating_store_errors() -> Iterator[None]:
    """For work without which a request is still right, and only saves less."""
    try:
        yield
    except HropeError:
        metrics.FAILURES.labels("optimizer").inc()
        _log.exception("optimizer_failed")


def _layout_key(key: str) -> bytes:
    return b"layout " + bytes.fromhex(key)


def _lesson_key(number: int) -> bytes:
    """Keys are reused, so the log never outgrows its limit."""
    return b"lesson %d" % (number % GATEWAY_LESSONS.most)
