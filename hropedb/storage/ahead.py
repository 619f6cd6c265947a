"""Work that waits for a network, started before its result is needed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def start(work: Callable[[], R]) -> Future[R]:
    """Runs it on a thread of its own. `helper_thread` says why that is no executor's."""
    future = Future[R]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        Thread(target=run, name="hropedb ahead", daemon=True).start()
    except RuntimeError:  # Python is shutting down, or has no thread to give
        run()
    return future


def map_ahead(work: Callable[[T], R], items: Iterable[T], depth: int) -> Generator[R, None, None]:
    """Like `map`, with up to `depth` items under way at once."""
    if depth <= 1:
        yield from map(work, items)
        return
    started = deque[Future[R]]()
    for item in items:
        started.append(start(partial(work, item)))
        if len(started) == depth:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
