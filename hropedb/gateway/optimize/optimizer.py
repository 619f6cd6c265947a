"""Runs the optimisers that the operator chose on each request, or leaves it alone."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import ConflictError, HropeError
from hropedb.gateway import metrics
from hropedb.gateway.conversation import conversation_of, digest, session_of
from hropedb.gateway.optimize.context_limit import ContextLimit
from hropedb.gateway.optimize.corpus import Corpus
from hropedb.gateway.optimize.draft import Draft, is_signed
from hropedb.gateway.optimize.history import HistoryOptimizer
from hropedb.gateway.optimize.layouts import Decisions, Layouts
from hropedb.gateway.optimize.marks import MarkOptimizer
from hropedb.gateway.optimize.passages import PassageOptimizer
from hropedb.gateway.optimize.tools import ToolOptimizer
from hropedb.gateway.rewrite import Rewrite, RewriteRefusedError
from hropedb.gateway.settings import DEFAULT_PIN, DEFAULT_PIN_AT, GatewaySettings
from hropedb.traffic.request import Request

if TYPE_CHECKING:
    from hropedb.versioning.store import Store

OPT_OUT_HEADER = "x-hropedb-optimize"

_ATTEMPTS = 8  # each one that fails reads a layout that another worker has made


class Optimizer:
    """One worker's optimisers. Safe across threads, and beside other workers on the same store."""

    def __init__(
        self,
        settings: GatewaySettings,
        store: "Store",
        tokenizer: Tokenizer | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        chosen, self._holdout = settings.optimize, settings.holdout
        self._layouts = layouts = Layouts(store.backend)
        self._corpus = corpus = Corpus(settings, store)
        self._limit = ContextLimit(settings, tokenizer)
        capacity = settings.engine_cache_tokens * max(len(settings.engines), 1)
        pin = DEFAULT_PIN if settings.pin is None else settings.pin
        pin_at = settings.pin_at or DEFAULT_PIN_AT
        self._tools = ToolOptimizer(layouts, capacity) if "tools" in chosen else None
        self._marks = MarkOptimizer(layouts, clock) if "marks" in chosen else None
        self._passages = self._history = None
        if "passages" in chosen:
            self._passages = PassageOptimizer(layouts, corpus, capacity, pin, pin_at)
        if "history" in chosen:
            self._history = HistoryOptimizer(store, corpus, self._limit, settings.record)
        layouts.catch_up()

    def close(self) -> None:
        self._limit.close()

    def rewrite(
        self, request: Request, headers: Mapping[str, str], tenant: str, *, is_count: bool = False
    ) -> Rewrite:
        """See `Rewriter`. A turn with nothing new to lay out costs about one hash of its text."""
        self._corpus.follow_store()
        conversation = conversation_of(request, headers, self._corpus.find_in)
        is_held_out = int(digest("holdout", tenant, conversation)[:8], 16) < self._holdout * 2**32
        is_opted_out = headers.get(OPT_OUT_HEADER, "on").strip().lower() not in ("on", "true", "1")
        excuse = "held-out" if is_held_out else "opted-out" if is_opted_out else ""
        untouched = Rewrite(None, excuse, conversation, is_held_out)
        if request.api == "completions" or (is_held_out and not is_signed(request)):
            return untouched

        session = session_of(request, headers) or ""
        for attempts_left in reversed(range(_ATTEMPTS)):
            decisions = Decisions(self._layouts)
            draft = Draft(
                request, tenant, conversation, session, decisions, bool(excuse) or is_count
            )
            try:
                self._run(draft, is_count or is_held_out)
                break
            except HropeError as error:
                if isinstance(error, ConflictError) and attempts_left:
                    continue
                if not draft.is_signed:
                    raise
                metrics.FAILURES.labels("optimizer").inc()
                raise RewriteRefusedError(
                    "the store can't say how this conversation's earlier turns were sent, and its "
                    "signed thinking is valid only after exactly those; try again"
                ) from error
        if not draft.notes or (excuse and not draft.is_signed):
            return untouched
        return Rewrite(draft.body, "; ".join(draft.notes), conversation, is_held_out)

    def _run(self, draft: Draft, is_dry: bool) -> None:
        """A run that `is_dry` repeats what is stored, and stores nothing."""
        if self._tools:
            self._tools.apply(draft)
        keep_history = self._history.restore(draft, is_dry) if self._history else None
        if self._passages:
            self._passages.apply(draft)
        if is_dry:
            return
        if self._marks:
            self._marks.apply(draft)
        draft.decisions.commit()
        if keep_history:
            keep_history()
