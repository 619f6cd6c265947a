"""One self-contained HTML page about a plan."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from hropedb.planner import icicle
from hropedb.planner.offline import plan as make_plan
from hropedb.planner.problem import Weights
from hropedb.planner.result import Plan, saving

_WINDOWS = (1, 8, 32, 128, 512, 2048)
_CAPACITIES = (1, 4, 16, 64, 256, 1024)  # in lengths of the longest request
_MOST_REPLANNED = 10_000  # requests, since each window is a plan of its own


def render(
    title: str,
    notes: Sequence[str],
    comparison: Sequence[tuple[str, int]],
    plan: Plan,
    requests: icicle.Orders,
    weights: Weights,
    seed: int,
) -> str:
    """`comparison` holds named costs to show beside the plan's. All text is shown as it is."""
    unit = "chunks" if weights is None else "tokens"
    trie, depth = icicle.draw(plan.orders, weights or defaultdict(lambda: 1), unit)
    sample = requests[:_MOST_REPLANNED]
    page = files("hropedb.planner").joinpath("report.html").read_text(encoding="utf-8")
    return Template(page).substitute(
        title=escape(title),
        notes=escape(" ".join(notes)),
        unit=unit,
        saving=f"{plan.saving:.1%}",
        baseline=f"{plan.baseline_cost:,}",
        cost=f"{plan.cost:,}",
        bound=f"{plan.lower_bound:,}",
        methods=_bars(comparison, plan.baseline_cost),
        trie=trie,
        depth=f"{depth:,}",
        sample="" if len(sample) == len(requests) else f" These are the first {len(sample):,}.",
        windows=_window_bars(sample, weights, seed),
        capacities=_capacity_table(plan, make_plan(requests, weights, method="input"), unit),
    )


def _bars(costs: Sequence[tuple[str, int]], baseline_cost: int) -> str:
    savings = [saving(cost, baseline_cost) for _, cost in costs]
    scale = max(map(abs, savings)) or 1
    rows = []
    for (name, cost), saved in zip(costs, savings, strict=True):
        kind = "bound" if name == "lower bound" else "loss" if saved < 0 else "gain"
        rows.append(
            f'<tr><th>{escape(name)}</th><td>{cost:,}</td><td>{saved:.1%}</td><td class="bar">'
            f'<div class="{kind}" style="width:{abs(saved) / scale:.1%}"></div></td></tr>'
        )
    return "".join(rows)


def _windows(count: int) -> dict[str, int | None]:
    return {f"{window:,}": window for window in _WINDOWS if window < count} | {"all": None}


def _window_bars(requests: icicle.Orders, weights: Weights, seed: int) -> str:
    plans = {
        name: make_plan(requests, weights, window=window, seed=seed)
        for name, window in _windows(len(requests)).items()
    }
    return _bars([(name, plan.cost) for name, plan in plans.items()], plans["all"].baseline_cost)


def _capacity_table(plan: Plan, given: Plan, unit: str) -> str:
    windows = _windows(len(plan.schedule))
    longest = max(plan._layout.row_weights(), default=0)
    capacities = [longest * times for times in _CAPACITIES if longest * times < plan.cost]
    rows = [f"<tr><th>cache, in {unit}</th><th>input order</th>"]
    rows += [f"<th>window {name}</th>" for name in windows]
    for capacity in [*capacities, None]:
        costs = [given.replay(capacity, policy="arrival").cost]
        costs += [plan.replay(capacity, 1, "depth-first", size).cost for size in windows.values()]
        rows.append(f"</tr><tr><th>{'unbounded' if capacity is None else f'{capacity:,}'}</th>")
        for cost in costs:
            shade = max(cost - plan.cost, 0) / max(plan.total - plan.cost, 1)
            excess = cost / plan.cost - 1 if plan.cost else 0
            rows.append(f'<td class="heat" style="--heat:{shade:.2f}">{excess:+.1%}</td>')
    return "".join(rows) + "</tr>"
