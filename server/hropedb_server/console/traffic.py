"""Recorded traffic as a whole: its hit rate and cost over time, and why it misses."""

import time
from collections import Counter
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from starlette.responses import Response

from hropedb.gateway.recording.reading import is_computed
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.traffic.explain import Report, explain, wording
from hropedb_server.console import charts, pending
from hropedb_server.console.page import Pages
from hropedb_server.console.rendering import render
from hropedb_server.console.tally import STEPS, Period, Tally
from hropedb_server.http.call import Call
from hropedb_server.routes.traffic import recordings_for
from hropedb_server.worker import Worker

pages = Pages()

_PAGE_ITEMS, _MOST_TALLIES = 25, 16
_EXPLAINED_REQUESTS, _EXPLAINED_BYTES, _EXPLAINED_SECONDS = 2000, 64 << 20, 60

_tallies: WeakKeyDictionary[Worker, BoundedCache[tuple[str, str, Period], Tally]] = (
    WeakKeyDictionary()
)


def _share(counts: Counter[str], *arms: str) -> float | None:
    prompt = sum(counts[f"{arm} prompt"] for arm in arms)
    return sum(counts[f"{arm} cached"] for arm in arms) / prompt if prompt else None


def _computed(counts: Counter[str]) -> int:
    return sum(counts[f"{arm} prompt"] - counts[f"{arm} cached"] for arm in ("rest", "held out"))


def _figures(tally: Tally, period: Period) -> dict[str, Any]:
    end = tally.first_step + STEPS[period][1]
    numbers = range(tally.first_step, max(end, min(max(tally.steps, default=0) + 1, end + 60)))
    steps = [tally.steps.get(number, Counter()) for number in numbers]
    total = sum(steps, Counter[str]())
    has_prices = bool(total["nanodollars"])
    amounts = [step["nanodollars"] / 1e9 if has_prices else _computed(step) for step in steps]
    return {
        "total": total,
        "hit_rate": _share(total, "rest", "held out"),
        "computed": _computed(total),
        "cost": has_prices and wording.dollars(sum(amounts)),
        "lines": {
            arm: charts.line([_share(s, arm) for s in steps]) for arm in ("rest", "held out")
        },
        "bars": charts.bars(amounts),
        "amounts": list(map(wording.dollars if has_prices else "{:,}".format, amounts)),
        "highest": amounts.index(max(amounts)),
        "span": (numbers.start * tally.step_us, numbers.stop * tally.step_us),
        "holdout": tally.holdout.compare(),
        "is_whole": tally.is_whole,
    }


@pages.get("traffic", slow=True)
def traffic(call: Call, prefix: str = "", period: Period = "day", after: str = "") -> Response:
    recordings, figures = recordings_for(call, prefix), None
    latest = recordings.page(prefix, None, None, after or None, _PAGE_ITEMS)
    if latest.items and not after:
        tallies = _tallies.setdefault(call.worker, BoundedCache(_MOST_TALLIES))
        tally = tallies.get(key := (call.token.prefix, prefix, period))
        if tally is None or tally.stale_at < time.monotonic():
            tally = tallies.put(key, Tally(prefix, period, latest.items[0]))
        with tally.lock:
            tally.advance(recordings)
            figures = _figures(tally, period)
    asked = {"prefix": prefix, "period": period}
    return render(call, "traffic", latest=latest, figures=figures, asked=asked, periods=STEPS)


@pages.get("causes")
def causes(call: Call, prefix: str = "") -> Response:
    recordings = recordings_for(call, prefix)

    def work() -> list[Report]:
        found = list(
            filter(is_computed, recordings.latest(prefix, None, None, _EXPLAINED_REQUESTS))
        )
        sizes = accumulate(summary.facts.body_bytes for summary in reversed(found))
        count = max(sum(size <= _EXPLAINED_BYTES for size in sizes), 1)
        return [explain(recordings.entries(found[-count:]))] if found else []

    reports = pending.result_of(call, ("causes", prefix), work, _EXPLAINED_SECONDS)
    return render(call, "causes", reports=reports, wording=wording, asked={"prefix": prefix})
