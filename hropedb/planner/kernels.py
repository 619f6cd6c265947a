"""Calls into the C kernels. They all release the GIL, and Ctrl-C stops the long ones."""

import threading
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError, LimitError
from hropedb.limits import EXACT_REQUESTS
from hropedb.planner._native import ffi, lib
from hropedb.planner.checks import one_of, whole_number
from hropedb.planner.problem import NO_MEMORY, Problem, view

# In the order of hplan_method.
METHODS = ("input", "frequency", "hitting-set", "greedy", "interval", "anneal", "exact", "auto")
UNLIMITED = 2**64 - 1

# A call on so little is over before it needs interrupting, and is spared the cost of a thread.
_FEW_REQUESTS = 12
_FEW_CHUNKS = 30_000  # in all, where the work is a sort, or a method up to greedy


class Served(NamedTuple):
    """An order of service, and for each request the tokens that it finds computed."""

    schedule: "array[int]"
    reused: "array[int]"

    @classmethod
    def blank(cls, problem: Problem) -> "Served":
        return cls(zeros("I", problem.request_count), zeros("Q", problem.request_count))


class Bounds(NamedTuple):
    tree: int
    dual: int
    best: int


def zeros(code: str, length: int) -> "array[int]":
    return array(code, [0]) * length


def options(method: str, seed: int) -> Any:
    seed = whole_number("seed", seed, 0) & UNLIMITED
    return ffi.new(
        "hplan_options *", (one_of("method", method, METHODS), EXACT_REQUESTS.most, seed)
    )


def layout(problem: Problem, settings: Any) -> Problem:
    orders = zeros("I", len(problem.chunks))
    call(lib.hplan_layout, problem, settings, orders, is_light=settings.method <= lib.HPLAN_GREEDY)
    return problem.laid_out(orders)


def depth_first(layout: Problem) -> Served:
    served = Served.blank(layout)
    call(lib.hplan_schedule, layout, *served, is_light=True)
    return served


def bounds(problem: Problem) -> Bounds:
    found: Any = ffi.new("hplan_bounds *")
    call(lib.hplan_bound, problem, found)
    return Bounds(found.tree, found.dual, found.best)


def call(kernel: Callable[..., int], problem: Problem, *rest: Any, is_light: bool = False) -> None:
    """Calls `kernel(problem, *rest, stop)`, and turns its status into an error."""

    def run(stop: Any) -> int:
        views = [view(item) if type(item) is array else item for item in rest]
        return kernel(problem.struct(), *views, stop)

    quick = problem.request_count <= _FEW_REQUESTS or (
        is_light and len(problem.chunks) <= _FEW_CHUNKS
    )
    if quick or threading.current_thread() is not threading.main_thread():
        status = run(ffi.NULL)
    else:
        status = _interruptibly(run)
    if status == lib.HPLAN_NO_MEMORY:
        raise MemoryError(NO_MEMORY)
    if status == lib.HPLAN_TOO_LARGE:
        raise LimitError(
            f"{EXACT_REQUESTS.error()}: more distinct requests than that are linked by shared "
            "chunks, so method exact would not finish; use auto"
        )
    if status == lib.HPLAN_NOT_INTERVAL:
        raise InvalidInputError(
            "method interval needs requests that can stand in a line with each chunk's requests "
            "adjacent (the consecutive-ones property), and these can't; use auto"
        )


def owned(handle: Any, free: Callable[[Any], None]) -> Any:
    if handle == ffi.NULL:
        raise MemoryError(NO_MEMORY)
    return ffi.gc(handle, free)


def _interruptibly(run: Callable[[Any], int]) -> int:
    """Python handles signals in the main thread alone, so that waits while another works."""
    stop = owned(lib.hplan_flag_new(), lib.hplan_flag_free)
    statuses: list[int] = []
    running = threading.Lock()

    def work() -> None:
        with running:
            statuses.append(run(stop))

    worker = threading.Thread(target=work, name="hropedb-planner")
    try:
        worker.start()
        worker.join()
    except BaseException:
        lib.hplan_stop(stop)
        with running:  # a kernel that starts after this sees the flag before it changes anything
            raise
    return statuses[0]
