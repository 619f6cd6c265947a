"""Finds the stretches at which texts part and then meet again, and the fixes for them.

It walks down the log's tree of prefixes. At each fork in text that an application wrote, it asks
whether the branches hold the same passages in other orders, or differ from one turn of a
conversation to the next, or soon become equal again. If so, it mends them, and walks on as if they
had never parted. Any other fork is new content.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from hropedb.traffic.explain.conversations import Link
from hropedb.traffic.explain.edits import Edit, Edits
from hropedb.traffic.explain.fixes import Fix
from hropedb.traffic.explain.passage_order import PassageOrder, sure_ends
from hropedb.traffic.explain.pieces import (
    EDITABLE,
    LEADING,
    Chunks,
    Piece,
    Pieces,
    Prompt,
    common_length,
    first_turn,
)

SHORT = 200
"""Characters. A clock or a name is shorter, and equal text that is worth a fix is longer."""

_WINDOW = 128  # chunks, within which texts must meet again
_SHORT_CHUNKS = 6
_NEARLY_ALL = 0.8
_CHANGING_TURNS = 0.25
_END = ""  # no chunk is empty, so this can stand between one piece and the next


class Variant(NamedTuple):
    """Requests whose text is the same from the chunk `at` of `chunks` to the piece's end."""

    chunks: Chunks
    at: int
    requests: list[int]

    @property
    def lead(self) -> str:
        return self.chunks[self.at] if self.at < len(self.chunks) else _END

    @property
    def rest(self) -> Chunks:
        return self.chunks[self.at :]


class _Meeting:
    """Which chunks lie ahead on more than one branch of a fork."""

    def __init__(self, windows: Iterable[Chunks]) -> None:
        branches: dict[Chunks, set[str]] = defaultdict(set)
        for window in windows:
            branches[window[:1]].update(window)
        self._spread = Counter(chain.from_iterable(branches.values()))
        self._nearly_all = max(2, _NEARLY_ALL * len(branches))

    def is_common(self, chunk: str) -> bool:
        return self._spread[chunk] >= self._nearly_all

    def long_run(self, window: Chunks, common: bool = False) -> int | None:
        """Where the first long run of chunks starts that other branches have, or nearly all."""
        spread, least = self._spread, self._nearly_all if common else 2
        start = length = 0
        for at, chunk in enumerate(window):
            if spread[chunk] < least:
                start, length = at + 1, 0
            elif (length := length + len(chunk)) >= SHORT:
                return start
        return None


def mend_stretches(
    prompts: Sequence[Prompt], links: dict[int, Link], pieces: Pieces
) -> list[Fix | None]:
    """The fixes for volatile text, for context before history, and for the order of passages."""
    walk = _Walk(prompts, links, pieces)
    while walk.to_do:
        walk.to_do.pop()()
    return [edits.fix() for edits in (walk.volatile, walk.context, walk.passages)]


class _Walk:
    def __init__(self, prompts: Sequence[Prompt], links: dict[int, Link], pieces: Pieces) -> None:
        self._prompts, self._links, self._pieces = prompts, links, pieces
        self._order = PassageOrder(pieces)
        self.volatile = Edits("volatile_text", pieces)
        self.context = Edits("context_before_history", pieces, every_time=True)
        self.passages = Edits("passage_order", pieces)
        self.to_do: list[Callable[[], None]] = [lambda: self._at_piece(range(len(prompts)), 0)]

    def _at_piece(self, requests: Iterable[int], index: int) -> None:
        """Goes on with requests that are equal, or mended to be, before their piece `index`."""
        prompts = self._prompts
        by_piece: dict[Piece, list[int]] = defaultdict(list)
        for request in requests:
            if index < len(prompts[request]):
                by_piece[prompts[request][index]].append(request)
        alike: dict[object, list[Variant]] = defaultdict(list)
        for piece, holders in by_piece.items():
            kind = (piece.head, piece.name) if piece.head in EDITABLE else piece
            alike[kind].append(Variant(piece.chunks, 0, holders))
        for variants in alike.values():
            self._go_on(variants, index)

    def _go_on(self, variants: list[Variant], index: int) -> None:
        if len(variants) > 1:
            self.to_do.append(lambda: self._in_piece(variants, index))
        elif variants and len(variants[0].requests) > 1:
            self.to_do.append(lambda: self._at_piece(variants[0].requests, index + 1))

    def _in_piece(self, variants: list[Variant], index: int) -> None:
        """Goes on to the next fork in the piece, and mends it if it can."""
        same = _WINDOW
        while same == _WINDOW:
            windows = [chunks[at : at + _WINDOW] for chunks, at, _ in variants]
            same = common_length(min(windows), max(windows))
            variants = [Variant(chunks, at + same, requests) for chunks, at, requests in variants]
        piece = self._prompts[variants[0].requests[0]][index]
        changing = self._changing_turns(variants, index)
        windows = [self._window(variant, index, piece) for variant in variants]
        meeting = _Meeting(distinct := set(windows))
        runs = {window: meeting.long_run(window) for window in distinct}
        met = sum(run is not None for run in runs.values())

        is_reordered = piece.head != "tools" and self._order.is_reordered(distinct, met)
        if is_reordered and (not changing or all(sorted(a) == sorted(b) for a, b in changing)):
            self._reorder(variants, index, piece)
            return
        is_sure = bool(changing) or piece.head in LEADING
        ends = _short_ends(distinct, meeting, runs, is_sure)
        are_most = not changing or 2 * len(ends) > len(distinct)
        if any(ends.values()) and are_most and not is_reordered:
            self._cut(self.volatile, variants, list(map(ends.get, windows)), index, piece)
        elif changing:
            self._cut_context(variants, index, piece)
        elif not met or piece.head == "tools":
            self._part(variants, index)
        elif (stops := self._long_ends(variants, windows, meeting, runs, piece)) is not None:
            self._cut(self.volatile, variants, stops, index, piece)
        else:
            self._reorder(variants, index, piece)

    def _window(self, variant: Variant, index: int, piece: Piece) -> Chunks:
        """What lies ahead. After a user's message that is an answer, which no fix could move."""
        chunks, at, requests = variant
        window, prompt = chunks[at : at + _WINDOW], self._prompts[requests[0]]
        if len(window) < _WINDOW:
            window += (_END,)
            if piece.head == "system" and index + 1 < len(prompt):
                window += prompt[index + 1].chunks[: _WINDOW - len(window)]
        return window

    def _changing_turns(self, variants: list[Variant], index: int) -> list[tuple[Chunks, Chunks]]:
        """The texts of successive turns that part here, before the history, if many do."""
        if index > first_turn(self._prompts[variants[0].requests[0]]):
            return []
        held = {request: variant for variant in variants for request in variant.requests}
        pairs = [
            (held[link.previous], variant)
            for request, variant in held.items()
            if (link := self._links.get(request)) and link.aligned and link.previous in held
        ]
        parted = [(a.rest, b.rest) for a, b in pairs if a.lead != b.lead]
        is_short = all(len("".join(a + b)) <= 2 * SHORT for a, b in parted)
        return parted if is_short or len(parted) >= _CHANGING_TURNS * len(pairs) else []

    def _long_ends(
        self,
        variants: list[Variant],
        windows: list[Chunks],
        meeting: _Meeting,
        runs: dict[Chunks, int | None],
        piece: Piece,
    ) -> list[int | None] | None:
        """Where each long stretch that nothing else has ends, or None if they seem passages."""
        closings = {window: meeting.long_run(window, common=True) for window in runs}
        sizes = {window: window.index(_END) if _END in window else _WINDOW for window in runs}
        inside = sum(run is not None and run < sizes[window] for window, run in runs.items())
        if inside and not any(closings.values()) and (piece.head == "user" or inside < 8):
            return None
        if inside and sure_ends(variants[0].chunks, variants[0].at):
            return None
        leads = Counter(variant.lead for variant in variants)
        stops: list[int | None] = []
        for variant, window in zip(variants, windows, strict=True):
            stop = closings[window] or runs[window]
            if leads[variant.lead] > 1:
                stop = None
            elif (not inside or (stop or 0) >= sizes[window]) and _END in window:
                is_rare = len(set(map(self._conversation, variant.requests))) <= 2
                stop = sizes[window] if is_rare else None
            stops.append(stop)
        return stops

    def _cut_context(self, variants: list[Variant], index: int, piece: Piece) -> None:
        """Cuts up to a template's text, or else to the ending that a whole conversation has."""
        rests = [variant.rest for variant in variants]
        meeting = _Meeting(rests)
        backwards: dict[int, list[Chunks]] = defaultdict(list)
        for variant, rest in zip(variants, rests, strict=True):
            backwards[self._conversation(variant.requests[0])].append(rest[::-1])
        everyone = list(chain.from_iterable(backwards.values()))
        endings = {
            first: common_length(min(group), max(group))
            for first, own in backwards.items()
            for group in [own if len(own) > 1 and piece.head == "user" else everyone]
        }
        stops = [
            meeting.long_run(rest, common=True)
            or len(rest) - endings[self._conversation(variant.requests[0])]
            for variant, rest in zip(variants, rests, strict=True)
        ]
        length = median(sum(map(len, rest[:stop])) for rest, stop in zip(rests, stops, strict=True))
        self._cut(self.context if length > SHORT else self.volatile, variants, stops, index, piece)

    def _cut(
        self,
        edits: Edits,
        variants: list[Variant],
        stops: Sequence[int | None],
        index: int,
        piece: Piece,
    ) -> None:
        """Takes out what differs in each variant's next `stop` chunks, where that is not None."""
        cut = [(v, stop) for v, stop in zip(variants, stops, strict=True) if stop is not None]
        if len(cut) < 2 or not any(stop for _, stop in cut):
            self._part(variants, index)
            return
        olds = [chunks[at : at + stop] for (chunks, at, _), stop in cut]
        after = [Variant(chunks, at + stop, requests) for (chunks, at, requests), stop in cut]
        kept = _equal_ends(olds, [variant.lead for variant in after])
        made: dict[tuple[Chunks, str], Edit] = {}
        for old, variant in zip(olds, after, strict=True):
            if (edit := made.get((old, variant.lead))) is None:
                new = tuple(self._pieces.cut(kept[variant.lead]))
                edit = made[old, variant.lead] = Edit(piece.head, piece.name, old, new)
            edits.add(edit, variant.requests)
        self._go_on(_merged(after), index)
        self._part([v for v, stop in zip(variants, stops, strict=True) if stop is None], index)

    def _reorder(self, variants: list[Variant], index: int, piece: Piece) -> None:
        variants = sorted(variants, key=lambda variant: min(variant.requests))
        orders = self._order.planned([(chunks, at) for chunks, at, _ in variants])
        alike: dict[Chunks, list[Variant]] = defaultdict(list)
        for (chunks, at, requests), (stop, new) in zip(variants, orders, strict=True):
            self.passages.add(Edit(piece.head, piece.name, chunks[at : at + stop], new), requests)
            alike[new].append(Variant(chunks, at + stop, requests))
        if 2 * len(alike) > len(variants):
            self._hoist(list(chain.from_iterable(alike.values())), piece)
        self._part(alike.pop((), []), index)
        for group in alike.values():
            self._go_on(_merged(group), index)

    def _hoist(self, variants: list[Variant], piece: Piece) -> None:
        """Long instructions after the passages would be computed once if they stood before."""
        rests = [variant.rest for variant in variants]
        closing = rests[0][: common_length(min(rests), max(rests))]
        if sum(map(len, closing)) >= SHORT:
            edit = Edit(piece.head, piece.name, closing, ())
            for variant in variants:
                self.volatile.add(edit, variant.requests)

    def _part(self, variants: list[Variant], index: int) -> None:
        by_lead: dict[str, list[Variant]] = defaultdict(list)
        for variant in variants:
            by_lead[variant.lead].append(variant)
        for group in by_lead.values():
            self._go_on(group, index)

    def _conversation(self, request: int) -> int:
        return link.first if (link := self._links.get(request)) else request


def _short_ends(
    windows: set[Chunks], meeting: _Meeting, runs: dict[Chunks, int | None], is_sure: bool
) -> dict[Chunks, int]:
    """Where the stretch ends in each window, of those in which it is short.

    Unless `is_sure`, much equal text must follow a stretch that runs to the end of its piece.
    """
    ends: dict[Chunks, int] = {}
    for window in windows:
        for at, chunk in enumerate(window[: _SHORT_CHUNKS + 1]):
            if chunk == _END or at == runs[window] or meeting.is_common(chunk):
                ends[window] = at
                break
    olds, leads = [window[:at] for window, at in ends.items()], [w[at] for w, at in ends.items()]
    kept = _equal_ends(olds, leads)
    return {
        window: at
        for (window, at), old, lead in zip(ends.items(), olds, leads, strict=True)
        if sum(map(len, old)) - len(kept[lead]) <= SHORT
        and (lead != _END or is_sure or len(kept[lead]) >= SHORT)
    }


def _equal_ends(stretches: list[Chunks], followers: list[str]) -> dict[str, str]:
    """The whole words that all stretches start with, and then end with before each follower."""
    texts = list(map("".join, stretches))
    if not texts:
        return {}
    start = min(texts)[: common_length(min(texts), max(texts))]
    start = start[: start.rfind(" ") + 1]
    backwards: dict[str, list[str]] = defaultdict(list)
    for text, follower in zip(texts, followers, strict=True):
        backwards[follower].append(text[len(start) :][::-1])
    kept = {}
    for follower, own in backwards.items():
        first, last = min(own), max(own)
        ending = "" if first == last else first[: common_length(first, last)]
        kept[follower] = start + ending[::-1]
    return kept


def _merged(variants: Iterable[Variant]) -> list[Variant]:
    """One variant for each distinct rest."""
    by_rest: dict[int, Variant] = {}
    for variant in variants:
        merged = by_rest.setdefault(hash(variant.rest), variant._replace(requests=[]))
        merged.requests.extend(variant.requests)
    return list(by_rest.values())
