"""How many of a prompt's tokens an engine will find in its cache.

One rule fits llama.cpp, vLLM and SGLang: the longest prefix shared with what the cache holds, short
of the last token, rounded down to whole blocks. They differ in what the cache holds.
"""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Protocol

_TOKEN_BYTES = array("I").itemsize


def shared_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """The length of the common prefix of two sequences of one type."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def shared_with_previous(sequences: Sequence[Sequence[Any]]) -> list[int]:
    return [shared_length(sequences[i - 1], each) if i else 0 for i, each in enumerate(sequences)]


class Cache(Protocol):
    def serve(self, ids: "array[int]") -> int:
        """Returns the prompt's cached tokens, and then holds it."""


class SlotCache:
    """A llama.cpp slot holds the prompt that it served last."""

    def __init__(self) -> None:
        self._held = array("I")

    def serve(self, ids: "array[int]") -> int:
        cached = min(shared_length(self._held, ids), len(ids) - 1)
        self._held = ids
        return cached


class BlockCache:
    """vLLM and SGLang hold whole blocks, each named by all the tokens up to its end."""

    def __init__(self, block_tokens: int, capacity_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._capacity_blocks = capacity_tokens // block_tokens
        self._blocks: OrderedDict[int, None] = OrderedDict()  # least recently used first

    def serve(self, ids: "array[int]") -> int:
        data, step = ids.tobytes(), self._block_tokens * _TOKEN_BYTES
        names, name = [], 0
        for start in range(0, len(data) - step + 1, step):
            names.append(name := hash((name, data[start : start + step])))
        held = next((i for i, name in enumerate(names) if name not in self._blocks), len(names))
        for name in reversed(names):  # a prompt's tail is evicted before its head
            self._blocks[name] = None
            self._blocks.move_to_end(name)
        while len(self._blocks) > self._capacity_blocks:
            self._blocks.popitem(last=False)
        return min(held, (len(ids) - 1) // self._block_tokens) * self._block_tokens
