"""How many tokens each request loses to each cause, from replays of the log with fixes applied.

The fixes are applied in the order in which their causes stand in a prompt, and each is credited
with the tokens that it adds to the hits. Where two causes break a prompt at the same place, the
first fix gains nothing until the second is made, so they share that gain evenly.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from operator import add, sub
from typing import NamedTuple

from hropedb.traffic.explain.conversations import link_turns, whole_history
from hropedb.traffic.explain.fixes import Fix, same_settings, same_spelling, same_tools
from hropedb.traffic.explain.log import Log
from hropedb.traffic.explain.pieces import Memo
from hropedb.traffic.explain.replay import Replay
from hropedb.traffic.explain.stretches import mend_stretches

NOTICEABLE_TOKENS = 32
"""A request that loses fewer is not said to have a cause."""

_LEAST_SHARE = 0.0025  # of the tokens that must be computed in any case
_LEAST_SHARE_IF_INFERRED = 0.01
_INFERRED = ("volatile_text", "context_before_history", "passage_order")
_PROMPT_ORDER = ("settings", "tool_order", "key_order", "tool_set", *_INFERRED, "history_rewritten")


class Stage(NamedTuple):
    """The log after some fixes, and the tokens that each request then has to compute."""

    replay: Replay
    moved: list[float]
    computed: list[float]


class Loss(NamedTuple):
    """One cause: the tokens that requests lose to it, and the log before its fix and after."""

    tokens: dict[int, float]
    before: Replay
    after: Replay
    behind: list[str]


class Losses:
    """`by_cause` has only the causes that matter, and `fixed` is the log with all their fixes."""

    def __init__(self, log: Log, progress: Callable[[str], object]) -> None:
        self._pieces, self._progress = log.pieces, progress
        replay = Replay([sent.prompt for sent in log.requests], log.pieces)
        self.sent = Stage(replay, [0.0] * len(log.requests), _uncached(replay))
        self._stages: dict[tuple[Fix, ...], Stage] = {(): self.sent}
        self._computed = Memo[tuple[Fix, ...], list[float]](
            lambda fixes: self._stage(fixes).computed
        )
        fixes = tuple(sorted(self._learn(log), key=lambda fix: _PROMPT_ORDER.index(fix.cause)))
        self._keep_stages(fixes)
        fixes = tuple(fix for fix in fixes if self._matters(fix, fixes))
        self._keep_stages(fixes)
        self.fixed = self._stages[fixes]
        self.by_cause = self._share_out(fixes)

    def _learn(self, log: Log) -> Iterator[Fix]:
        """Learns each fix from prompts that have the earlier ones, which would else hide it."""
        prompts, pieces = self.sent.replay.prompts, self._pieces

        def applied(*fixes: Fix | None) -> Iterator[Fix]:
            nonlocal prompts
            for fix in filter(None, fixes):
                prompts = fix.apply(prompts)[0]
                yield fix

        self._progress("Comparing settings, tools and JSON")
        tool_order, tool_set = same_tools(prompts)
        yield from applied(same_settings(prompts), tool_order)
        yield from applied(same_spelling(prompts, pieces), tool_set)
        self._progress("Finding where prompts part")
        links = link_turns(prompts, [sent.session for sent in log.requests])
        yield from applied(*mend_stretches(prompts, links, pieces))
        yield from filter(None, [whole_history(prompts, links, pieces)])

    def _stage(self, fixes: tuple[Fix, ...]) -> Stage:
        """Replays the log with some fixes, from the longest run of them whose result was kept."""
        done = max(n for n in range(len(fixes) + 1) if fixes[:n] in self._stages)
        stage = self._stages[fixes[:done]]
        if done == len(fixes):
            return stage
        self._progress(f"Replaying the log with fixes, {len(self._computed)} done")
        prompts, moved = stage.replay.prompts, stage.moved.copy()
        for fix in fixes[done:]:
            prompts, more = fix.apply(prompts)
            for request, tokens in more.items():
                moved[request] += tokens
        replay = Replay(prompts, self._pieces)
        stage = Stage(replay, moved, list(map(add, _uncached(replay), moved)))
        if len(fixes) == 1:  # likely to be the one that matters
            self._stages[fixes] = stage
        return stage

    def _keep_stages(self, fixes: tuple[Fix, ...]) -> None:
        firsts = [fixes[:n] for n in range(len(fixes) + 1)]
        self._stages = {key: stage for key, stage in self._stages.items() if key in firsts}
        for key in firsts:
            self._stages[key] = self._stage(key)

    def _gains(self, before: tuple[Fix, ...], after: tuple[Fix, ...]) -> list[float]:
        return list(map(sub, self._computed[before], self._computed[after]))

    def _needed_for(self, fix: Fix, fixes: tuple[Fix, ...]) -> list[float]:
        return self._gains(tuple(other for other in fixes if other is not fix), fixes)

    def _matters(self, fix: Fix, fixes: tuple[Fix, ...]) -> bool:
        share = _LEAST_SHARE_IF_INFERRED if fix.cause in _INFERRED else _LEAST_SHARE
        least = max(share * sum(self._computed[fixes]), NOTICEABLE_TOKENS)
        gains = self._needed_for(fix, fixes)
        return min(sum(gains), sum(gain for gain in gains if gain >= NOTICEABLE_TOKENS)) >= least

    def _share_out(self, fixes: tuple[Fix, ...]) -> dict[str, Loss]:
        steps = range(len(fixes))
        gains = [self._gains(fixes[:at], fixes[: at + 1]) for at in steps]
        needs = [self._needed_for(fix, fixes) for fix in fixes]
        tokens: list[dict[int, float]] = [{} for _ in fixes]
        behind: list[Counter[str]] = [Counter() for _ in fixes]
        replays = [self._stage(fixes[:at]).replay for at in range(len(fixes) + 1)]

        def breaks_at(at: int, request: int) -> bool:
            """Whether the request's hit ends where that fix first changes it, or sooner."""
            before, after = replays[at], replays[at + 1]
            unchanged = self._pieces.shared_tokens(before.prompts[request], after.prompts[request])
            return before.cached[request] < unchanged + NOTICEABLE_TOKENS

        for request, (gained, needed) in enumerate(zip(zip(*gains), zip(*needs))):  # noqa: B905
            waiting: list[int] = []
            for at in steps:
                if gained[at] >= NOTICEABLE_TOKENS:
                    for sharer in (*waiting, at):
                        share = gained[at] / (len(waiting) + 1)
                        tokens[sharer][request] = tokens[sharer].get(request, 0) + share
                    for earlier in range(at):
                        if needed[earlier] >= gained[at] / 2:
                            behind[at][fixes[earlier].cause] += int(gained[at])
                    waiting = []
                else:
                    if gained[at]:
                        tokens[at][request] = gained[at]
                    if needed[at] >= NOTICEABLE_TOKENS and breaks_at(at, request):
                        waiting.append(at)
        return {
            fix.cause: Loss(
                tokens[at],
                replays[at],
                replays[at + 1],
                [cause for cause, n in behind[at].items() if 2 * n >= sum(gains[at])],
            )
            for at, fix in enumerate(fixes)
        }


def _uncached(replay: Replay) -> list[float]:
    return list(map(sub, replay.tokens, replay.cached))
