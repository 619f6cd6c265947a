"""Users' requests and weights, checked and numbered for the kernels."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, chain, count, islice, pairwise
from typing import Any, NamedTuple, Self, SupportsIndex

from hropedb.errors import InvalidInputError
from hropedb.limits import CHUNK_TOKENS, CHUNKS_PER_REQUEST, REQUESTS_PER_PLAN

Requests = Iterable[Iterable[Hashable]]
Weights = Mapping[Any, int] | None

_ROWS_A_BATCH = 10_000  # Ctrl-C is noticed between batches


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
        numbers: defaultdict[Hashable, int] = defaultdict(count().__next__)
        sizes, chunks = array("I"), array("I")
        unread = enumerate(requests)
        while rows := [_distinct(*request) for request in islice(unread, _ROWS_A_BATCH)]:
            sizes.extend(map(len, rows))
            REQUESTS_PER_PLAN.check(len(sizes))
            chunks.extend(map(numbers.__getitem__, chain.from_iterable(rows)))
        CHUNKS_PER_REQUEST.check(max(sizes, default=0))
        ids = list(numbers)
        return cls(ids, _weigh(ids, weights), array("I", accumulate(sizes, initial=0)), chunks)

    @property
    def request_count(self) -> int:
        return len(self.starts) - 1

    def laid_out(self, orders: "array[int]") -> "Problem":
        return Problem(self.ids, self.weights, self.starts, orders)

    def rows(self) -> Iterable["array[int]"]:
        return (self.chunks[start:stop] for start, stop in pairwise(self.starts))

    def rows_of_ids(self) -> list[list[Any]]:
        flat = list(map(self.ids.__getitem__, self.chunks))
        return [flat[start:stop] for start, stop in pairwise(self.starts)]

    def row_weights(self) -> list[int]:
        return [sum(map(self.weights.__getitem__, row)) for row in self.rows()]

    def total(self) -> int:
        return sum(map(self.weights.__getitem__, self.chunks))


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or int(value) < least:
        raise InvalidInputError(f"{name} must be a whole number from {least} up, not {value!r:.80}")
    return int(value)


def one_of(name: str, value: object, choices: Sequence[str]) -> int:
    """Returns the position of the choice."""
    if value not in choices:
        raise InvalidInputError(f"{name} must be one of {', '.join(choices)}, not {value!r:.80}")
    return choices.index(value)


def _distinct(index: int, request: Iterable[Hashable]) -> dict[Hashable, None]:
    if type(request) is not list:
        if isinstance(request, str | bytes | Mapping):
            raise InvalidInputError(
                f"request {index} must be a sequence of chunk ids, not {type(request).__name__}"
            )
        if isinstance(request, set | frozenset):  # whose own order differs from run to run
            request = sorted(request, key=repr)
    try:
        return dict.fromkeys(request)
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
        tokens = [weights[chunk] for chunk in ids]
    except KeyError as error:
        raise InvalidInputError(f"chunk {error!s:.200} has no weight") from None
    if set(map(type, tokens)) != {int} or min(tokens) < 0:
        tokens = [whole_number(f"the weight of {chunk!r:.200}", weights[chunk], 0) for chunk in ids]
    CHUNK_TOKENS.check(max(tokens, default=0))
    return array("I", tokens)
