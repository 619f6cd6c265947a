"""Plans a whole log of requests."""

from array import array
from collections.abc import Hashable
from itertools import chain, islice
from typing import Any

from hropedb.planner import cache, kernels
from hropedb.planner.checks import one_of, whole_number
from hropedb.planner.live import LiveTrie
from hropedb.planner.problem import Problem, Requests, Weights
from hropedb.planner.result import Plan


def plan(
    requests: Requests,
    weights: Weights = None,
    *,
    method: str = "auto",
    pin: int = 0,
    pin_at: str = "end",
    window: int | None = None,
    seed: int = 0,
) -> Plan:
    """Orders each request's chunks, and the requests, so that a prefix cache computes least.

    A request is a sequence of hashable chunk ids, most relevant first. `weights` maps each id to
    its tokens; without it every chunk weighs 1. `pin` keeps that many of each request's most
    relevant chunks in their order, at its "end" or "start". With a `window`, requests are planned
    that many at a time, as if the later ones had not arrived. The same arguments give the same plan
    on every machine. It returns a `Plan`, in about a second for 3,000 requests with "auto", or for
    100,000 with "greedy". Raises `InvalidInputError` for a missing weight or an unknown method.
    """
    settings = kernels.options(method, seed)
    pin = whole_number("pin", pin, 0)
    one_of("pin_at", pin_at, ("end", "start"))
    window = None if window is None else whole_number("window", window, 1)
    given = Problem.of(requests, weights)

    free = _unpinned(given, pin, pin_at) if pin else given
    layout = kernels.layout(free, settings) if window is None else _online(free, settings, window)
    if pin:
        layout = _pinned(given, layout, pin, pin_at)
    if window is None:
        return Plan(given, layout)
    served = cache.replay(layout, array("I"), None, 1, "depth-first", window)
    return Plan(
        given, layout, kernels.Served(array("I", served.schedule), array("Q", served.reused))
    )


def _unpinned(given: Problem, pin: int, pin_at: str) -> Problem:
    """The chunks that may move, as (what is pinned before it, number) ids.

    Behind different pinned starts nothing can be shared, so there a chunk counts as different ones.
    """
    starts: dict[Hashable, int] = {}
    rows = []
    for row in given.rows():
        before = starts.setdefault(row[:pin].tobytes(), len(starts)) if pin_at == "start" else 0
        rows.append([before * len(given.ids) + chunk for chunk in row[pin:]])
    free = Problem.of(rows, None)
    ids: Any = free.ids
    numbers = [chunk % len(given.ids) for chunk in ids]
    return free._replace(ids=numbers, weights=array("I", map(given.weights.__getitem__, numbers)))


def _pinned(given: Problem, free: Problem, pin: int, pin_at: str) -> Problem:
    orders = array("I")
    for row, rest in zip(given.rows(), free.rows_of_ids(), strict=True):
        orders.extend(chain(row[:pin], rest) if pin_at == "start" else chain(rest, row[:pin]))
    return given.laid_out(orders)


def _online(problem: Problem, settings: Any, window: int) -> Problem:
    live = LiveTrie(kernels.UNLIMITED)
    weights = dict(enumerate(problem.weights))
    orders = array("I")
    rows = (row.tolist() for row in problem.rows())
    while arrivals := list(islice(rows, min(window, problem.request_count))):
        batch = Problem.of(arrivals, weights)
        names: Any = batch.ids
        layout, _ = live.place(batch, array("I", names), settings)
        orders.extend(map(names.__getitem__, layout.chunks))
    return problem.laid_out(orders)
