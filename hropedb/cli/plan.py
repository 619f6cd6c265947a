"""`hropedb plan`: what would laying out a log of requests save?"""

from collections.abc import Mapping
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hropedb.cli.output import counted, json_flag, print_json, print_table, progress, warn
from hropedb.cli.parameters import flag, output_path
from hropedb.cli.workload import (
    Planning,
    Workload,
    check_targets,
    planning_options,
    workload_options,
    write_output,
)
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.planner import Plan
    from hropedb.workload import Chunk, Request

commands = click.Group()

_COMPARED = ("frequency", "hitting-set", "greedy")
_UNITS = {
    "unit": "Costs count chunks. Give --chunks to count tokens.",
    "estimated": "Costs are estimated tokens: a chunk with no count has one for every 4 bytes.",
    "given": "Costs are tokens of chunks.",
}


@commands.command()
@workload_options
@flag("--from-store", help="Chunk ids name documents in the store.")
@planning_options
@click.option(
    "--output",
    "-o",
    type=output_path,
    metavar="FILE",
    help="Write the planned requests, in serving order.",
)
@click.option(
    "--report", type=output_path, metavar="FILE", help="Write a self-contained HTML page."
)
@json_flag
def plan(
    workload: Workload,
    from_store: bool,
    planning: Planning,
    output: Path | None,
    report: Path | None,
    json: bool,
) -> None:
    """Show the prefill that reordering a log of requests would save. Needs no store or engine."""
    from hropedb import planner
    from hropedb.planner.result import saving

    if workload.chunks and from_store:
        raise InvalidInputError("give --chunks or --from-store, not both")
    to_stdout = "-" in (str(output), str(report))
    if json and to_stdout:
        raise InvalidInputError("--json and `-` both write to standard output")
    check_targets([output, report], [workload.requests, workload.chunks])
    loaded = workload.read(from_store)
    log, known = loaded.requests, loaded.chunks if loaded.chunks or workload.chunks else None
    inline = {} if workload.chunks or from_store else loaded.chunks
    if inline and (missing := loaded.missing):
        warn(f"chunk {missing[0]!r:.200} has no text, though others do, so costs count chunks")
        known = None
    weights = None if known is None else {name: chunk.weight for name, chunk in known.items()}
    units = "given" if all(c.tokens is not None for c in (known or {}).values()) else "estimated"
    units = "unit" if known is None else units

    rows = [request.chunks for request in log]
    method, pin, pin_at, _, seed = planning
    run = partial(planner.plan, rows, weights, **planning._asdict())
    with progress("Planning", None):
        chosen = run()
        costs = {other: run(method=other).cost for other in _COMPARED if other != method}
        costs[method] = chosen.cost
        comparison = [("input order", chosen.baseline_cost), *costs.items()]
        comparison.append(("lower bound", chosen.lower_bound))
    if pin and chosen.saving < 0:
        other = run(pin_at="start") if pin_at == "end" else None
        advice = f"; with --pin-at start the plan saves {other.saving:.1%}" if other else ""
        warn(f"pinning {pin} costs {-chosen.saving:.1%} more than the input order{advice}")

    summary = _summary(chosen, planning)
    if report:
        from hropedb.planner.report import render

        title = "standard input" if workload.requests == "-" else Path(workload.requests).name
        with progress("Writing the report", None):
            page = render(title, [summary, _UNITS[units]], comparison, chosen, rows, weights, seed)
        write_output(report, [page])
    if output:
        write_output(output, (_line(log[i], chosen.orders[i], inline) for i in chosen.schedule))
    if to_stdout:
        return
    if json:
        figures = ("cost", "baseline_cost", "lower_bound", "total", "saving", "gap")
        print_json(
            {"requests": len(log), "method": method, "weights": units}
            | {name: getattr(chosen, name) for name in figures}
            | {"methods": costs}
        )
        return
    print_table(
        ["layout", "cost", "saving"],
        [(name, cost, f"{saving(cost, chosen.baseline_cost):.1%}") for name, cost in comparison],
    )
    print(f"\n{summary}\n{_UNITS[units]}")


def _summary(chosen: "Plan", planning: Planning) -> str:
    method, pin, pin_at, window, _ = planning
    limits = [f"{pin} pinned at the {pin_at}"] if pin else []
    limits += [f"a window of {window}"] if window else []
    how = f"{method} with {' and '.join(limits)}" if limits else method
    change = f"saves {chosen.saving:.1%}" if chosen.saving >= 0 else f"adds {-chosen.saving:.1%}"
    optimal = chosen.cost == chosen.lower_bound or (method == "exact" and not limits)
    best = "the unconstrained optimum" if limits else "the optimum"
    quality = "is optimal" if optimal else f"is at most {chosen.gap:.2%} above {best}"
    return f"On {counted(len(chosen.schedule), 'request')}, {how} {change}, and {quality}."


def _line(request: "Request", order: list[str], inline: Mapping[str, "Chunk"]) -> str:
    record = {"id": request.id, "chunks": order, "question": request.question}
    if order and all(id in inline for id in order):
        record["contexts"] = [inline[id].text or "" for id in order]
    return dumps(record) + "\n"
