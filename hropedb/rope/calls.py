"""Helpers for calls into the C core: freeing its handles, and raising its errors."""

import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple

from hropedb import limits
from hropedb.errors import CorruptionError, InvalidInputError
from hropedb.rope._native import ffi, lib

FINGERPRINT_SIZE = 32

_host = threading.local()


class NotCachedError(Exception):
    """A source that can't fetch was asked for a node that its cache lacks."""


class NodeCounts(NamedTuple):
    """How many nodes this thread has hashed and visited. Tests assert on these, not on time."""

    hashed: int
    visited: int


def work_done() -> NodeCounts:
    work = lib.hrope_work_done()
    return NodeCounts(work.hashed, work.visited)


def _keep_host_error(_: type, error: BaseException | None, __: TracebackType | None) -> None:
    _host.error = error


@ffi.def_extern(error=False, onerror=_keep_host_error)  # type: ignore[untyped-decorator]
def fetch_nodes(host: Any, fingerprints: Any, count: int, found: Any) -> bool:
    ffi.from_handle(host)(ffi.buffer(fingerprints, count * FINGERPRINT_SIZE)[:], found)
    return True


def failure() -> BaseException:
    """The exception for this thread's last failed call."""
    error = lib.hrope_last_error()
    match error.status:
        case lib.HROPE_NO_MEMORY:
            return MemoryError()
        case lib.HROPE_HOST_FAILED:
            raised: BaseException = vars(_host).pop("error")
            return raised
        case lib.HROPE_NOT_CACHED:
            return NotCachedError()
        case lib.HROPE_TOO_LONG:
            return limits.DOCUMENT_BYTES.error(error.detail or None)
        case lib.HROPE_OUT_OF_RANGE:
            return InvalidInputError(f"offset {error.detail} is out of range")
        case lib.HROPE_MIXED_KINDS:
            return InvalidInputError("mixed kinds")
        case _:
            return CorruptionError("a stored node is malformed, or disagrees with its parent")


def with_finalizer(pointer: Any, free: Callable[[Any], None]) -> Any:
    if not pointer:
        raise failure()
    return ffi.gc(pointer, free)


def check(succeeded: bool) -> None:
    if not succeeded:
        raise failure()


def check_count(result: int) -> int:
    """Returns the result of a C call that gives a negative number on failure, or raises."""
    if result < 0:
        raise failure()
    return result


def split_fingerprints(joined: bytes) -> list[bytes]:
    return [joined[at : at + FINGERPRINT_SIZE] for at in range(0, len(joined), FINGERPRINT_SIZE)]
