"""The cache model: what an engine's LRU prefix cache would save on a layout."""

from array import array
from typing import NamedTuple

from hropedb.limits import CHUNK_TOKENS
from hropedb.planner import kernels
from hropedb.planner._native import ffi, lib
from hropedb.planner.checks import one_of, whole_number
from hropedb.planner.problem import Problem

_POLICIES = {
    "schedule": lib.HPLAN_IN_ORDER,
    "arrival": lib.HPLAN_IN_ORDER,
    "longest-prefix": lib.HPLAN_LONGEST_PREFIX,
    "depth-first": lib.HPLAN_DEPTH_FIRST,
}


class Replay(NamedTuple):
    """The order of service, each request's cached tokens (in input order), and all computed."""

    schedule: list[int]
    reused: list[int]
    cost: int


def capacity_tokens(capacity: int | None) -> int:
    if capacity is None:
        return kernels.UNLIMITED
    return min(whole_number("capacity", capacity, 0), kernels.UNLIMITED)


def replay(
    layout: Problem,
    schedule: "array[int]",
    capacity: int | None,
    block_size: int,
    policy: str,
    window: int | None,
) -> Replay:
    one_of("policy", policy, list(_POLICIES))
    block_size = whole_number("block_size", block_size, 1)
    CHUNK_TOKENS.check(block_size)
    everyone = max(layout.request_count, 1)
    window = everyone if window is None else min(whole_number("window", window, 1), everyone)
    settings = (capacity_tokens(capacity), block_size, window, _POLICIES[policy])
    order = array("I", schedule if policy == "schedule" else range(layout.request_count))
    reused = kernels.zeros("Q", layout.request_count)
    kernels.call(
        lib.hplan_replay, layout, ffi.new("hplan_cache_options *", settings), order, reused
    )
    return Replay(order.tolist(), reused.tolist(), layout.total() - sum(reused))
