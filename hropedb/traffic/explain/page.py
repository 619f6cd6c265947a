"""A report as one HTML page, which has no script and loads nothing."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from hropedb.traffic.explain import wording
from hropedb.traffic.explain.report import Cause, Excerpt, Report

_MOST_STEPS = 60
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 250, 48, 24, 12, 30


def render(title: str, report: Report) -> str:
    """Costs one pass over the requests. All text is shown as it is."""
    page = files("hropedb.traffic.explain").joinpath("page.html").read_text(encoding="utf-8")
    causes = [_cause(rank, cause, report) for rank, cause in enumerate(report.causes)]
    return Template(page).substitute(
        title=_text(title),
        headline=_text(wording.headline(report)),
        rates="".join(
            f"<div><dt>{name}</dt><dd>{share:.1%}</dd><dd class=soft>{escape(meaning)}</dd></div>"
            for name, share, meaning in wording.hit_rates(report)
        ),
        shares=_shares(report),
        causes="".join(causes) or f"<p>{wording.NO_CAUSE}</p>",
        bills=_section("The bill", _items([wording.billed(bill) for bill in report.bills])),
        timeline=_section("Hit rate through the log", _timeline(report)),
        sizes=_section("Hit rate against the size of an LRU cache, in tokens", _sizes(report)),
        notes=_section("Notes", _items(report.notes)),
    )


def _text(text: str) -> str:
    return escape(wording.visible(text))


def _section(heading: str, content: str) -> str:
    return f"<h2>{heading}</h2>{content}" if content else ""


def _items(texts: Sequence[str]) -> str:
    return "".join(f"<p>{_text(text)}</p>" for text in texts)


def _shares(report: Report) -> str:
    """One bar of all prompt tokens: cached, lost to each cause, and new."""
    new = report.prompt_tokens - report.attainable_cached_tokens
    lost = [(f"lost{i % 4}", c.cause, c.tokens_lost) for i, c in enumerate(report.causes)]
    cached = max(report.attainable_cached_tokens - sum(tokens for *_, tokens in lost), 0)
    parts = [("cached", "cached", cached), *lost, ("new", "new content", new)]
    total = max(report.prompt_tokens, 1)
    bar = "".join(f'<i class={kind} style="flex:{tokens}"></i>' for kind, _, tokens in parts)
    key = "".join(f"<span><i class={k}></i>{name} {n / total:.1%}</span>" for k, name, n in parts)
    return f"<div class=shares>{bar}</div><p class=key>{key}</p>"


def _cause(rank: int, cause: Cause, report: Report) -> str:
    return (
        f"<article><h3><i class=lost{rank % 4}></i>{wording.TITLES[cause.cause]}</h3>"
        f"<p class=soft><code>{cause.cause}</code> at <code>{_text(cause.where)}</code> loses "
        f"<b>{wording.loss(cause, report)}</b>.</p>"
        f"<div class=pair>{_excerpt(cause.example.earlier)}{_excerpt(cause.example.later)}</div>"
        f"<p><b>Fix.</b> {_text(wording.advice(cause))}</p></article>"
    )


def _excerpt(excerpt: Excerpt) -> str:
    same, rest = excerpt.text[: excerpt.at], excerpt.text[excerpt.at :]
    cut = "…" * (excerpt.offset > excerpt.at)
    return (
        f"<figure><figcaption>{_text(excerpt.origin)}, {_text(excerpt.where)}, character "
        f"{excerpt.offset:,}</figcaption><pre>{cut}{_text(same)}<mark>{_text(rest)}</mark></pre>"
        "</figure>"
    )


def _timeline(report: Report) -> str:
    steps = min(report.requests // 2, _MOST_STEPS)
    if steps < 2:
        return ""
    sums = [[0, 0, 0] for _ in range(steps)]
    for index in range(report.requests):
        request, own = report.request(index), sums[index * steps // report.requests]
        own[0] += request.prompt_tokens
        own[1] += request.cached_tokens
        own[2] += request.attainable_cached_tokens
    ends = [-(-(step + 1) * report.requests // steps) for step in range(steps)]
    every = -(-steps // 6)
    labels = [f"{end:,}" * ((step + 1) % every == 0) for step, end in enumerate(ends)]
    rates = [(sent / max(total, 1), best / max(total, 1)) for total, sent, best in sums]
    return _plot("requests, in order of time", labels, rates)


def _sizes(report: Report) -> str:
    total = max(report.prompt_tokens, 1)
    rates = [
        (s.cached_tokens / total, s.attainable_cached_tokens / total) for s in report.cache_sizes
    ]
    labels = [wording.size(size.capacity_tokens) for size in report.cache_sizes]
    return _plot("tokens of cache", labels, rates) if len(rates) > 1 else ""


def _plot(across: str, labels: Sequence[str], rates: Sequence[tuple[float, float]]) -> str:
    """Two lines, as sent and attainable, from 0 to 100%."""
    xs = [_LEFT + (_WIDTH - _LEFT - _RIGHT) * at / (len(rates) - 1) for at in range(len(rates))]

    def y(share: float) -> float:
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (1 - share)

    shapes = [
        f'<path class="grid" d="M{_LEFT} {y(share)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{y(share) + 4}" text-anchor="end">{share:.0%}</text>'
        for share in (0, 0.25, 0.5, 0.75, 1)
    ]
    shapes += [
        f'<text x="{x:.0f}" y="{_HEIGHT - 8}" text-anchor="middle">{label}</text>'
        for x, label in zip(xs, labels, strict=True)
        if label
    ]
    for line, kind in ((1, "best"), (0, "sent")):
        points = " ".join(f"{x:.1f},{y(rate[line]):.1f}" for x, rate in zip(xs, rates, strict=True))
        shapes.append(f'<polyline class="{kind}" points="{points}"/>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Hit rate against {across}">'
        f"{''.join(shapes)}</svg><p class=key><span><i class=cached></i>as sent</span>"
        f"<span><i class=best></i>attainable</span><span>Across: {across}.</span></p>"
    )
