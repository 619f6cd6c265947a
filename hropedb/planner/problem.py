"""Users' requests and weights, checked and numbered for the kernels."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import count, islice, pairwise
from operator import countOf, iadd, itemgetter
from typing import Any, NamedTuple, Self

from hropedb.errors import InvalidInputError
from hropedb.limits import CHUNK_TOKENS, CHUNKS_PER_REQUEST, REQUESTS_PER_PLAN
from hropedb.planner._native import ffi, lib
from hropedb.planner.checks import whole_number

Requests = Iterable[Iterable[Hashable]]
Weights = Mapping[Any, int] | None

NO_MEMORY = "the planner ran out of memory"

_ROWS_A_BATCH = 10_000  # Ctrl-C is noticed between batches
_PLAIN = {list, tuple}
_C_TYPES = {"I": "uint32_t[]", "Q": "uint64_t[]"}


class Problem(NamedTuple):
    """Request r is `chunks[starts[r]:starts[r + 1]]`, numbers that index `ids` and `weights`."""

    ids: Sequence[Hashable]
    weights: "array[int]"
    starts: "array[int]"
    chunks: "array[int]"

    @classmethod
    def of(cls, requests: Requests, weights: Weights) -> Self:
        if isinstance(requests, str | bytes | Mapping) or not isinstance(requests, Iterable):
            raise InvalidInputError(f"requests must be a sequence, not {type(requests).__name__}")
        firsts: dict[Hashable, int] = {}
        starts, chunks = array("I", [0]), array("I")
        # An iterator's request may be good only until the next, as with `groupby`.
        unread = iter(requests) if type(requests) in _PLAIN else map(_distinct, count(), requests)
        while rows := list(islice(unread, _ROWS_A_BATCH)):
            _add_rows(rows, firsts, starts, chunks)
        if lib.hplan_number(len(starts) - 1, view(starts), view(chunks)) != lib.HPLAN_OK:
            raise MemoryError(NO_MEMORY)
        ids = list(firsts)
        problem = cls(ids, _weigh(ids, weights), starts, chunks[: starts[-1]])
        measures = problem._measures()
        CHUNKS_PER_REQUEST.check(measures.most_chunks)
        CHUNK_TOKENS.check(measures.heaviest)
        return problem

    @property
    def request_count(self) -> int:
        return len(self.starts) - 1

    def laid_out(self, orders: "array[int]") -> "Problem":
        return Problem(self.ids, self.weights, self.starts, orders)

    def rows(self) -> Iterable["array[int]"]:
        return (self.chunks[start:stop] for start, stop in pairwise(self.starts))

    def rows_of_ids(self) -> list[list[Any]]:
        ids = self.ids
        flat = [ids[chunk] for chunk in self.chunks]
        return [flat[start:stop] for start, stop in pairwise(self.starts)]

    def row_weights(self) -> list[int]:
        return [sum(map(self.weights.__getitem__, row)) for row in self.rows()]

    def total(self) -> int:
        return int(self._measures().total)

    def struct(self) -> Any:
        """An `hplan_problem *`, which is good while this problem lives."""
        views = view(self.starts), view(self.chunks), view(self.weights)
        return ffi.new("hplan_problem *", (self.request_count, len(self.weights), *views))

    def _measures(self) -> Any:
        return lib.hplan_measure(self.struct())


def view(items: "array[int]") -> Any:
    return ffi.from_buffer(_C_TYPES[items.typecode], items)


def _add_rows(
    rows: list[Any], firsts: dict[Hashable, int], sizes: "array[int]", chunks: "array[int]"
) -> None:
    """Adds each row's length, and for each chunk where it was first seen: see `hplan_number`.

    No Python code runs for a row that is a list or a tuple, or for a chunk.
    """
    before = len(sizes) - 1
    REQUESTS_PER_PLAN.check(before + len(rows))
    if not set(map(type, rows)) <= _PLAIN:
        rows = list(map(_distinct, count(before), rows))
    flat: list[Hashable] = reduce(iadd, rows, [])
    try:
        chunks.fromlist(list(map(firsts.setdefault, flat, count(len(chunks)))))
    except TypeError:
        for index, row in enumerate(rows, before):
            _distinct(index, row)  # says which
        raise
    if sum(lengths := list(map(len, rows))) != len(flat):  # the kernels trust these
        raise InvalidInputError("the requests were changed while they were being read")
    sizes.fromlist(lengths)


def _distinct(index: int, request: Iterable[Hashable]) -> list[Hashable]:
    if isinstance(request, str | bytes | Mapping):
        raise InvalidInputError(
            f"request {index} must be a sequence of chunk ids, not {type(request).__name__}"
        )
    if isinstance(request, set | frozenset):  # whose own order differs from run to run
        request = sorted(request, key=repr)
    try:
        return list(dict.fromkeys(request))
    except TypeError as error:
        raise InvalidInputError(
            f"request {index} must be a sequence of hashable chunk ids: {error}"
        ) from None


def _weigh(ids: Sequence[Hashable], weights: Weights) -> "array[int]":
    if weights is None:
        return array("I", [1]) * len(ids)
    if not isinstance(weights, Mapping):
        raise InvalidInputError(f"weights must map ids to tokens, not be {type(weights).__name__}")
    try:
        tokens = itemgetter(*ids)(weights) if len(ids) > 1 else [weights[c] for c in ids]
    except KeyError as error:
        raise InvalidInputError(f"chunk {error!s:.200} has no weight") from None
    if countOf(map(type, tokens), int) == len(tokens):
        with suppress(OverflowError):
            return array("I", tokens)
    tokens = [whole_number(f"the weight of {chunk!r:.200}", weights[chunk], 0) for chunk in ids]
    CHUNK_TOKENS.check(max(tokens, default=0))
    return array("I", tokens)
