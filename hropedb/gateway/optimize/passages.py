"""`--optimize passages`: orders a new message's passages to extend a prefix that is cached."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import accumulate, takewhile

from hropedb.export.prompt import estimate_tokens
from hropedb.gateway.conversation import digest
from hropedb.gateway.optimize.corpus import Corpus
from hropedb.gateway.optimize.draft import Draft, Message, packed
from hropedb.gateway.optimize.layouts import Layouts
from hropedb.gateway.optimize.shared_planner import SharedPlanner
from hropedb.traffic.passages import Span

Layout = list[list[int]]
"""The range of each passage in a message's text, in the order to send them. Empty for no change."""


class PassageOptimizer:
    """The `pin` most relevant passages, which come first, go to the `pin_at` end in their order."""

    def __init__(
        self, layouts: Layouts, corpus: Corpus, capacity_tokens: int, pin: int, pin_at: str
    ) -> None:
        self._planner = SharedPlanner(layouts, "passage order", capacity_tokens)
        self._corpus, self._pin, self._pin_at = corpus, pin, pin_at

    def apply(self, draft: Draft) -> None:
        for message in draft.messages:
            is_open = message.sent is None and message.role != "assistant"
            if is_open and self._corpus.finder.may_hold_several(message.text):
                if (layout := draft.decisions.get(message.key)) is None:
                    layout = self._lay_out(message, draft)
                if layout:
                    draft.send("passages", message, _permuted(message, layout))

    def _lay_out(self, message: Message, draft: Draft) -> Layout:
        found = self._corpus.find(message)
        if found is None or not found.is_movable or len(found.spans) < 2:
            draft.decisions.assume(message.key, [])
            return []
        is_new = _is_new_prompt(draft) if message.is_system_prompt else message.is_new
        layout = []
        if is_new and not draft.is_frozen and self._corpus.may_move(message, found, draft):
            order = self._order(message, found.spans, draft)
            layout = [list(found.spans[at]) for at in order] if order != sorted(order) else []
        draft.decisions.put(message.key, layout)
        return layout

    def _order(self, message: Message, spans: Sequence[Span], draft: Draft) -> list[int]:
        pinned = list(range(min(self._pin, len(spans))))
        free = spans[len(pinned) :]
        start = free[0][0] if free and self._pin_at == "start" else spans[0][0]
        texts = (message.text[start:stop] for start, stop in free)
        items = [(digest(text)[:16], estimate_tokens(text)) for text in texts]
        context = digest(draft.cache, _all_before(message, draft), message.text[:start])
        order = [len(pinned) + at for at in self._planner.order(items, context, draft.decisions)]
        return pinned + order if self._pin_at == "start" else order + pinned


def _is_new_prompt(draft: Draft) -> bool:
    """Whether a system prompt that has no layout is new to the engine.

    In mid-conversation it is, if an earlier prompt of this conversation has one.
    """
    key = digest(draft.conversation, "has layouts")
    if not (is_known := draft.decisions.get(key)):
        draft.decisions.put(key, True)
    return not draft.has_history or (bool(is_known) and not draft.is_signed)


def _all_before(message: Message, draft: Draft) -> str:
    path = message.parts[0].path
    before = takewhile(lambda part: part.path != path, draft.request.parts)
    values = [part.text if isinstance(part.value, str) else part.value for part in before]
    return sha256(packed([message.role, values])).hexdigest()


def _permuted(message: Message, layout: Layout) -> list[str]:
    """The text of each part, with each passage in the place of another."""
    text, moves, texts = message.text, list(zip(sorted(layout), layout, strict=True)), []
    start = 0
    for past in accumulate(len(part.text) + 1 for part in message.parts):
        pieces = []
        while moves and moves[0][0][0] < past:
            (place, after), (first, last) = moves.pop(0)
            pieces += [text[start:place], text[first:last]]
            start = after
        texts.append("".join([*pieces, text[start : past - 1]]))
        start = past
    return texts
