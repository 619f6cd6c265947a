"""Puts each cause into words: its place, two requests that show it, and its fix."""

import re
from collections import Counter
from heapq import nlargest

from hropedb.traffic.explain.log import Log, Sent
from hropedb.traffic.explain.losses import NOTICEABLE_TOKENS, Loss, Losses
from hropedb.traffic.explain.pieces import Prompt, common_length, first_turn
from hropedb.traffic.explain.report import Cause, Example, Excerpt, RequestReport
from hropedb.traffic.explain.serving import Serving

FIXES = {
    "volatile_text": "Move the text that differs behind the text that requests share: "
    "to the end of the prompt, if it changes on every turn.",
    "tool_order": "Send the tools in one order, such as by name.",
    "tool_set": "Send the same tools every time, and narrow the choice with tool_choice.",
    "key_order": "Serialise JSON one way: the same order of keys, and the same spacing.",
    "passage_order": "Put first the passages that earlier requests had, in the order that they "
    "had them, as hropedb.OnlinePlanner does.",
    "context_before_history": "Move the text that changes on each turn behind the history, "
    "to the end of the newest message.",
    "history_rewritten": "Only append to the history. When it must shrink, cut much at once, "
    "and seldom.",
    "settings": "Keep this setting the same for requests that share a prefix, unless they must "
    "be kept apart.",
    "unmarked": "Put a cache mark on the last block that requests share, and another on the "
    "newest message.",
    "below_minimum": "The shared prefix is shorter than the least that this model caches: "
    "move more of the stable text into it.",
    "expired": "The prefix came back after its lifetime: ask for the longer one if it pays, "
    "or send related requests closer together.",
    "concurrent": "Let the first request begin its answer before sending those that share "
    "its prefix.",
    "not_reported": "The prefix matched, and the engine still missed: give it more cache, "
    "or send a conversation's requests to one replica.",
}

_BEFORE, _AFTER = 60, 100  # characters of an excerpt
_SAMPLE = 25
_IN_TEXT = re.compile(r"(messages|system|instructions|input|prompt|the end)\b")


class Causes:
    def __init__(self, log: Log, losses: Losses, serving: Serving) -> None:
        self._log, self._losses, self._worth = log, losses, serving.worth
        sent = losses.sent.replay
        self._by_cause = losses.by_cause | {
            cause: Loss(tokens, sent, sent, []) for cause, tokens in serving.lost.items()
        }

    def listed(self) -> list[Cause]:
        """The one that loses most tokens first."""
        causes = [cause for name in self._by_cause if (cause := self._described(name))]
        return sorted(causes, key=lambda cause: -cause.tokens_lost)

    def request(self, index: int) -> RequestReport:
        sent, replay = self._log.requests[index], self._losses.sent.replay
        tokens, cached = replay.tokens[index], replay.cached[index]
        attainable = max(tokens - self._losses.fixed.computed[index], 0)
        nearest = replay.nearest[index] if cached else None
        counts = round(tokens), round(cached), round(attainable)
        return RequestReport(sent.origin, sent.time, *counts, self._cause_of(index), nearest)

    def example(self, index: int, cause: str | None = None) -> Example | None:
        """Against the request that this one would hit after the cause's fix."""
        before = after = self._losses.sent.replay
        if cause := cause or self._cause_of(index):
            _, before, after, _ = self._by_cause[cause]
        if before is not after and after.cached[index] < before.cached[index] + NOTICEABLE_TOKENS:
            after = self._losses.fixed.replay
        if (other := after.nearest[index]) < 0:
            return None
        ours, theirs = before.prompts[index], before.prompts[other]
        piece, offset = common_length(ours, theirs), 0
        if piece < min(len(ours), len(theirs)) and ours[piece].head == theirs[piece].head:
            offset = common_length(ours[piece].text, theirs[piece].text)
        return Example(
            *(self._excerpt(each, before.prompts[each], piece, offset) for each in (other, index))
        )

    def _cause_of(self, index: int) -> str | None:
        lost = {cause: loss.tokens.get(index, 0) for cause, loss in self._by_cause.items()}
        worst = max(lost, key=lost.__getitem__, default=None)
        return worst if worst and lost[worst] >= NOTICEABLE_TOKENS / 2 else None

    def _described(self, cause: str) -> Cause | None:
        lost = self._by_cause[cause].tokens
        costliest = nlargest(_SAMPLE, lost, key=lost.__getitem__)
        examples = [found for index in costliest if (found := self.example(index, cause))]
        if not examples or sum(lost.values()) < 1:
            return None
        where = Counter(_where(example) for example in examples).most_common(1)[0][0]
        example = next(example for example in examples if _where(example) == where)
        priced = [
            tokens * self._worth[index] for index, tokens in lost.items() if index in self._worth
        ]
        least = min(NOTICEABLE_TOKENS / 2, lost[costliest[0]] / 2)
        return Cause(
            cause,
            tokens_lost=round(sum(lost.values())),
            requests=sum(tokens >= least for tokens in lost.values()),
            where=where,
            example=example,
            fix=FIXES[cause],
            cost=sum(priced) if priced else None,
            behind=self._by_cause[cause].behind,
        )

    def _excerpt(self, index: int, mended: Prompt, piece: int, offset: int) -> Excerpt:
        """The request as it was sent, at a place in its prompt as earlier fixes left that."""
        sent = self._log.requests[index]
        own = _piece_as_sent(sent, mended, piece)
        if own < len(sent.prompt) and sent.prompt[own] is not mended[piece]:
            text, now = sent.prompt[own].text, mended[piece].text
            if text.endswith(now[offset:]):
                offset += len(text) - len(now)
            elif (found := text.find(now[offset : offset + _BEFORE], offset)) >= 0:
                offset = found
        where, text, offset = sent.locate(own, offset)
        start = max(offset - _BEFORE, 0)
        shown = text[start : offset + _AFTER].encode(errors="replace").decode()
        return Excerpt(index, sent.origin, sent.time, where, offset, shown, offset - start)


def _piece_as_sent(sent: Sent, mended: Prompt, piece: int) -> int:
    """Fixes move and drop tools and settings, but leave the pieces after them in place."""
    if piece < first_turn(mended) and (name := mended[piece].name):
        return next(at for at, own in enumerate(sent.prompt) if own.name == name)
    return max(len(sent.prompt) - (len(mended) - piece), 0)


def _where(example: Example) -> str:
    """A setting or a tool that only the earlier request has is still the place of the break."""
    earlier, later = example.earlier.where, example.later.where
    return earlier if _IN_TEXT.match(later) and not _IN_TEXT.match(earlier) else later
