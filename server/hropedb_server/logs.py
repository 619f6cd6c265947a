"""One JSON object a line, on standard error, from a thread of its own.

No line holds a token, a document's name, content, or an exception's message, which may quote them.
"""

import atexit
import json
import logging
import os
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

_log = logging.getLogger("hropedb.server")
_encode = json.JSONEncoder(check_circular=False).encode
_unwritten: deque[tuple[int, int, str, dict[str, Any]]] = deque(maxlen=20_000)
"""If nobody reads standard error, old lines are dropped, and the server goes on."""


def note(level: int, event: str, **fields: object) -> None:
    """Skips `logging`'s records, which would cost a tenth of a small request."""
    if _log.isEnabledFor(level):
        _unwritten.append((time.time_ns() // 1000, level, event, fields))


def describe(error: BaseException) -> dict[str, object]:
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = (
            {"logger": record.name}
            | getattr(record, "fields", {})
            | (describe(error) if error else {})
        )
        event = record.getMessage().strip()
        if record.name == "asyncio":  # whose further lines quote exceptions and arguments
            event = event.partition("\n")[0].partition("(")[0]
        note(record.levelno, event, **fields)


@lru_cache(2)
def _clock(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(16)
def _kind(level: int, event: str) -> str:
    name = logging.getLevelName(level).lower()
    return _encode({"level": name, "event": event, "pid": os.getpid()})[1:-1]


def _write() -> None:
    lines: list[str] = []
    with suppress(IndexError):
        while len(lines) < 20_000:
            time_us, level, event, fields = _unwritten.popleft()
            seconds, fraction = divmod(time_us, 1_000_000)
            head = f'{{"time": "{_clock(seconds)}.{fraction:06}Z", {_kind(level, event)}'
            lines.append(head + (f", {_encode(fields)[1:]}\n" if fields else "}\n"))
    with suppress(OSError):
        for start in range(0, len(lines), 16):  # short writes don't mix with other workers'
            os.write(2, "".join(lines[start : start + 16]).encode())


@cache
def start(level: str) -> None:
    stopping = threading.Event()

    def keep_writing() -> None:
        while not stopping.wait(0.1):
            _write()
        _write()

    def stop() -> None:
        stopping.set()
        writer.join(2)

    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    _log.setLevel(level.upper())
    writer = threading.Thread(target=keep_writing, name="logs", daemon=True)
    writer.start()
    atexit.register(stop)
