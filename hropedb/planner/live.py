"""The kernels' live trie. It takes no lock, and knows chunks by small lasting numbers: names."""

from array import array
from typing import Any

from hropedb.limits import ONLINE_TRIE_NODES
from hropedb.planner import kernels
from hropedb.planner._native import lib
from hropedb.planner.problem import Problem


class LiveTrie:
    def __init__(self, capacity_tokens: int) -> None:
        handle = lib.hplan_online_new(capacity_tokens, ONLINE_TRIE_NODES.most)
        self._handle = kernels.owned(handle, lib.hplan_online_free)

    def place(
        self, window: Problem, names: "array[int]", settings: Any
    ) -> tuple[Problem, kernels.Served]:
        orders, served = kernels.zeros("I", len(window.chunks)), kernels.Served.blank(window)
        kernels.call(lib.hplan_online_place, window, names, self._handle, settings, orders, *served)
        return window.laid_out(orders), served

    def match(self, window: Problem, names: "array[int]") -> list[int]:
        matched = kernels.zeros("Q", window.request_count)
        kernels.call(lib.hplan_online_match, window, names, self._handle, matched)
        return matched.tolist()

    @property
    def tokens(self) -> int:
        return int(lib.hplan_online_tokens(self._handle))

    @property
    def name_count(self) -> int:
        """The most names that it can be holding."""
        return int(lib.hplan_online_names(self._handle))
