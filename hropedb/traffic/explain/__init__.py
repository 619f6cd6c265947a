"""`explain`: why a log's requests miss the prefix cache, what that costs, and how to mend it.

`log` holds the requests as shared `pieces`, and `replay` gives what an ideal cache makes of them.
`fixes`, `stretches` and `conversations` learn how the prompts could be mended, and `losses` replays
the log with each fix. `serving` adds what a real cache would miss, and `causes` finds the words.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from hropedb.engines.local_tokenizer import as_tokenizer
from hropedb.engines.tokenizer import Tokenizer
from hropedb.traffic.explain.causes import Causes
from hropedb.traffic.explain.log import MEDIA_TOKENS, Log
from hropedb.traffic.explain.losses import Losses
from hropedb.traffic.explain.pieces import Memo, Pieces
from hropedb.traffic.explain.report import CacheSize, Report
from hropedb.traffic.explain.serving import Serving, Terms
from hropedb.traffic.logs import CUT_SHORT, LogReader

__all__ = ["Report", "explain"]

_REQUESTS_BETWEEN_PROGRESS = 500
_MOST_CACHE_SIZES = 12
_ODDITIES = {
    "cut short": "hold text that the logger cut short or hid, so their counts are too low",
    "stored": "go on from a response that the server stores, so only their new input is seen",
    "untimed": "have no time, so all were taken in the order given, and none can expire",
    "marks unknown": "were logged without their cache marks, and are taken to be well marked",
}


def explain(
    requests: Iterable[Any] | str | os.PathLike[str],
    *,
    tokenizer: Tokenizer | str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    input_price: float | None = None,
    cached_price: float | None = None,
    minimum_tokens: int | None = None,
    own_engine: bool = False,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Finds why requests miss a prefix cache, and returns a `Report`.

    `requests` is the path of a log, or an iterable of paths, request bodies or a log's records.
    Without a `tokenizer`, which is a model's name or folder, four bytes count as a token. Prices
    are in US dollars for a million tokens. They and `minimum_tokens` override what is listed for a
    hosted model, and `own_engine` says that no model is hosted, whatever its name. `progress` is
    called now and then with a few words on what is being done.

    A bad record is skipped, and named in the report's `notes`. Raises `InvalidInputError` if a
    file or the iterable has only bad ones, and `OSError` if a file can't be read. Time grows in
    step with the log, and memory with its distinct text, which the report keeps.

        report = hropedb.explain("requests.jsonl.gz")
        for cause in report.causes:
            print(cause.cause, cause.tokens_lost, cause.where, cause.fix)
    """
    terms = Terms(input_price, cached_price, minimum_tokens, own_engine)
    terms.check()
    say = progress or (lambda _: None)
    log = Log(Pieces(as_tokenizer(tokenizer)), Memo(terms.rules))

    def add(entry: Any) -> None:
        if len(log.requests) % _REQUESTS_BETWEEN_PROGRESS == 0:
            say(f"Reading {entry.origin}")
        log.add(entry)

    reader = LogReader(add, encoding)
    reader.read(requests)
    log.sort()
    losses = Losses(log, say)
    say("Working out the bill and the sizes of cache")
    serving = Serving(log, losses, terms)
    causes = Causes(log, losses, serving)

    tokens, cached = sum(losses.sent.replay.tokens), sum(losses.sent.replay.cached)
    attainable = tokens - sum(losses.fixed.computed)
    unmarked = sum(serving.lost.get("unmarked", {}).values())
    reported = [usage for sent in log.requests if (usage := sent.usage) and usage[1] is not None]
    has_own_engine = any(log.rules[sent.model] is None for sent in log.requests)
    is_given = 0 < log.oddities["no text"] == len(log.requests)
    return Report(
        requests=len(log.requests),
        prompt_tokens=round(tokens),
        cached_tokens=round(cached),
        attainable_cached_tokens=round(attainable),
        reported_cached_tokens=sum(u.cached_tokens or 0 for u in reported) if reported else None,
        reported_prompt_tokens=sum(u.prompt_tokens for u in reported) if reported else None,
        share_of_attainable=(cached - unmarked) / attainable if attainable > 0 else 1.0,
        tokens="given" if is_given else "counted" if tokenizer else "estimated",
        tokenizer=log.pieces.tokenizer.name if log.pieces.tokenizer else None,
        causes=causes.listed(),
        bills=serving.bills,
        cache_sizes=_cache_sizes(losses) if has_own_engine else [],
        skipped=reader.skipped,
        notes=[*_notes(log, terms, serving), *reader.notes()],
        details=causes,
    )


def _cache_sizes(losses: Losses) -> list[CacheSize]:
    """Powers of two, from about one prompt up to the size at which nothing is evicted."""
    sent, fixed = losses.sent.replay, losses.fixed.replay
    tokens = sum(sent.tokens)
    first = int(tokens / len(sent.tokens)).bit_length()
    last = max(int(sum(losses.sent.computed)).bit_length(), first)
    step = (last - first) // _MOST_CACHE_SIZES + 1
    capacities = [1 << power for power in range(last, first - 1, -step)][::-1]
    as_sent = list(sent.cached_by_capacity(capacities))
    mended = as_sent if fixed is sent else list(fixed.cached_by_capacity(capacities))
    added = round(sum(fixed.tokens) + sum(losses.fixed.moved) - tokens)  # by whole histories
    return [
        CacheSize(capacity, before, max(after - added, 0))
        for capacity, before, after in zip(capacities, as_sent, mended, strict=True)
    ]


def _notes(log: Log, terms: Terms, serving: Serving) -> Iterable[str]:
    cut = log.pieces.holding(CUT_SHORT)
    counts = log.oddities + Counter(
        "cut short" for s in log.requests if not cut.isdisjoint(s.prompt)
    )
    for oddity, words in _ODDITIES.items():
        if counts.get(oddity):
            yield f"{counts[oddity]:,} of the requests {words}."
    if log.oddities["media"]:
        yield f"Each image or file counts as {MEDIA_TOKENS:,} tokens."
    if serving.bills and log.requests[0].time is None and not log.oddities["untimed"]:
        yield "The log has no times, so nothing in it can expire or come too soon."
    for bill in serving.bills:
        if bill.cost is None:
            yield f"No price is listed for {bill.model}: give an input price."
    if terms.minimum_tokens is not None and not serving.bills:
        yield "No request is for a hosted model, so the minimum of tokens has no effect."
