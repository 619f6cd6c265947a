"""`--optimize marks`: a hosted API's cache marks and keys, where the caller set none."""

from collections.abc import Callable
from typing import NamedTuple

from hropedb.gateway.conversation import digest
from hropedb.gateway.optimize.draft import Draft
from hropedb.gateway.optimize.layouts import Layouts
from hropedb.gateway.optimize.mark_points import Point, points_of, with_marks
from hropedb.gateway.optimize.prefix_odds import Prefix, PrefixOdds, Sighting
from hropedb.traffic.billing import Rules, rules_for
from hropedb.traffic.request import JsonPath, Request

_MARKS = {
    "Anthropic": {"cache_control": {"type": "ephemeral"}},
    "OpenAI": {"prompt_cache_breakpoint": {"mode": "explicit"}},
}
_KEY_CHARACTERS = 2048  # fewer than 1,024 tokens: prompts that can share an entry share their key
_CACHED_CHARACTERS = 3072  # hardly ever 1,024 tokens
_LATENESS_SECONDS = 5
_MOST_CUTS = 32


class _Cuts(NamedTuple):
    """The indices of the points that are cut already, and of those that may still be."""

    made: set[int]
    free: set[int]


class MarkOptimizer:
    def __init__(self, layouts: Layouts, clock: Callable[[], float]) -> None:
        self._odds, self._clock = PrefixOdds(), clock
        layouts.learners["marks"] = lambda lesson: self._odds.learn(Sighting(*lesson))

    def apply(self, draft: Draft) -> None:
        given = draft.original
        known = rules_for(given.model)
        rules = known or (rules_for("claude") if given.api == "messages" else None)
        if rules is None or given.marks or "prompt_cache_options" in given.body:
            return
        if given.api == ("messages" if rules.provider == "OpenAI" else "responses"):
            return  # a router translates it, and may not carry a mark over
        request = draft.request
        if rules.marking != "steps" and request.parts:
            self._mark(draft, points_of(request, draft.cache, may_cut=known is not None), rules)
        wants_key = rules.provider == "OpenAI" and "prompt_cache_key" not in given.body
        if wants_key and not draft.is_frozen and (start := _start_of(request)):
            draft.change("marks", ("prompt_cache_key",), digest(draft.tenant, start))

    def _mark(self, draft: Draft, points: list[Point], rules: Rules) -> None:
        if points[-1].tokens < rules.minimum_tokens:
            return
        cuts, undecided = _earlier_cuts(draft, points)
        marks = [] if draft.is_frozen else self._choose(draft, points, cuts, rules)
        made = [points[at] for at in sorted(cuts.made)]
        for path, key in undecided.items():
            draft.decisions.put(key, [point.cut for point in made if point.part.path == path])
        changes = with_marks(
            draft.request, made, [points[at] for at in marks], _MARKS[rules.provider]
        )
        for path, value in changes.items():
            draft.change("marks", path, value)

    def _choose(self, draft: Draft, points: list[Point], cuts: _Cuts, rules: Rules) -> list[int]:
        """The points to mark: the longest entry that can be read, and up to three to write."""
        draft.decisions.catch_up()
        now, lifetime = self._clock(), next(iter(rules.lifetimes.values()))
        prefixes = [self._odds.get(point.key) for point in points]
        self._odds.settle(prefixes, now)
        read = _readable(points, prefixes, cuts, now)
        seen = [p.times_seen if p and now <= p.seen_until else 0 for p in prefixes]
        writable = [
            at
            for at, point in enumerate(points[read + 1 :], read + 1)
            if point.is_markable and point.tokens >= rules.minimum_tokens
            if point.cut is None
            or at in cuts.made
            or (at in cuts.free and len(cuts.made) < _MOST_CUTS)
        ]
        # The longest prefix that has come twice before, that has come once, and the whole prompt.
        wanted = {max((at for at in writable if seen[at] >= n), default=-1) for n in (2, 1, 0)}
        writes_all = rules.marking == "caller and end"  # so a mark before the end is free
        last = len(points) - 1
        candidates = sorted(wanted - {-1} - ({last} if writes_all else set()))
        bets, longest, paid = [], -1, points[read].tokens if read >= 0 else 0.0
        for at in candidates:
            kind = f"{draft.cache} {min(seen[at], 2)} {draft.has_history}"
            bets.append((points[at].key, kind, points[at].tokens - paid))
            paid = points[at].tokens
            repeated = prefixes[at] if seen[at] > 1 else None
            terms = kind, repeated, rules.read_price, lifetime
            if seen[at] if writes_all else self._odds.pays(*terms):
                longest = at
        marks = [at for at in (read, *candidates) if 0 <= at <= max(read, longest)]
        cuts.made.update(at for at in marks if points[at].cut is not None)

        entries = dict.fromkeys(marks, True) | ({last: False} if writes_all else {})
        if writes_all and (held := prefixes[read]) and read >= 0:
            is_found = not held.is_marked and last - read < rules.lookback_blocks // 2
            if is_found or read == last:  # the provider's own mark reaches it
                marks.remove(read)
                entries[read] = held.is_marked
        sighting = Sighting(
            now,
            lifetime.seconds - _LATENESS_SECONDS,
            b"".join(point.key for point in points),
            [
                (points[at].key, [points[c].key for c in cuts.made if c <= at], is_marked)
                for at, is_marked in entries.items()
            ],
            bets,
        )
        self._odds.learn(sighting)
        draft.decisions.teach("marks", sighting)
        return marks


def _earlier_cuts(draft: Draft, points: list[Point]) -> tuple[_Cuts, dict[JsonPath, str]]:
    """A text is cut once for its conversation. Also returns a key for each that is undecided."""
    cuts, undecided = _Cuts(set(), set()), {}
    inside: dict[int, int] = {}
    for at, point in enumerate(points):
        if point.cut is not None:
            inside[point.cut] = at
        elif inside:
            key, part = digest(draft.conversation, "cuts", point.key.hex()), point.part
            if (made := draft.decisions.get(key)) is not None:
                cuts.made.update(inside[cut] for cut in made)
            else:
                undecided[part.path] = key
                is_prompt = part.section == "system" and not draft.is_signed
                if is_prompt or part.turn > draft.last_answer:
                    cuts.free.update(inside.values())
            inside = {}
    return cuts, undecided


def _readable(points: list[Point], prefixes: list[Prefix | None], cuts: _Cuts, now: float) -> int:
    """The longest live entry whose blocks this prompt can repeat, or -1. Makes the cuts for it."""
    index = {point.key: at for at, point in enumerate(points)}
    for at in reversed(range(len(points))):
        prefix = prefixes[at]
        if prefix and now <= prefix.cached_until and points[at].is_markable:
            needed = {index.get(key, -1) for key in prefix.cuts}
            if {cut for cut in cuts.made if cut <= at} == needed - cuts.free:
                cuts.made.update(needed)
                return at
    return -1


def _start_of(request: Request) -> str | None:
    """The first characters of a prompt, or None if it is too short to be cached."""
    start = ""
    for part in request.parts:
        if len(start := start + part.text[:_CACHED_CHARACTERS]) >= _CACHED_CHARACTERS:
            return start[:_KEY_CHARACTERS]
    return None
