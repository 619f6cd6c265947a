"""`hropedb plan`: what would laying out a log of requests save?"""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hropedb.cli import workload
from hropedb.cli.output import JsonFlag, print_json, print_table, progress, warn
from hropedb.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from hropedb.planner import Plan
    from hropedb.workload import Chunk, Request

commands = typer.Typer()

_COMPARED = ("frequency", "hitting-set", "greedy")
_UNITS = {
    "unit": "Costs count chunks. Give --chunks to count tokens.",
    "estimated": "Costs are estimated tokens: a chunk with no count has one for every 4 bytes.",
    "given": "Costs are tokens of chunks.",
}


@commands.command()
def plan(
    context: typer.Context,
    requests: workload.RequestsArgument,
    chunks: workload.ChunksOption = None,
    from_store: workload.FromStoreOption = False,
    k: workload.TopOption = None,
    limit: workload.LimitOption = None,
    method: workload.MethodOption = "auto",
    pin: workload.PinOption = 0,
    pin_at: workload.PinAtOption = "end",
    window: workload.WindowOption = None,
    seed: workload.SeedOption = 0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the planned requests, in serving order."),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the prefill that reordering a log of requests would save. Needs no store or engine."""
    from hropedb import planner
    from hropedb.planner.result import saving

    if chunks and from_store:
        raise InvalidInputError("give --chunks or --from-store, not both")
    _check_targets([output, report], [requests, chunks])
    log, known = workload.load(requests, chunks, k, limit)
    known = _stored_chunks(context, log) if from_store else known
    weights = None if known is None else {name: chunk.weight for name, chunk in known.items()}
    units = "given" if all(c.tokens is not None for c in (known or {}).values()) else "estimated"
    units = "unit" if known is None else units

    rows = [request.chunks for request in log]
    run = partial(planner.plan, rows, weights, pin=pin, pin_at=pin_at, window=window, seed=seed)
    with progress("Planning", None):
        chosen = run(method=method)
        costs = {other: run(method=other).cost for other in _COMPARED if other != method}
        costs[method] = chosen.cost
        comparison = [("input order", chosen.baseline_cost), *costs.items()]
        comparison.append(("lower bound", chosen.lower_bound))
    if pin and chosen.saving < 0:
        other = run(method=method, pin_at="start") if pin_at == "end" else None
        advice = f"; with --pin-at start the plan saves {other.saving:.1%}" if other else ""
        warn(f"pinning {pin} costs {-chosen.saving:.1%} more than the input order{advice}")

    summary = _summary(chosen, method, pin, pin_at, window)
    if report:
        from hropedb.planner.report import render

        title = "standard input" if requests == "-" else Path(requests).name
        with progress("Writing the report", None):
            page = render(title, [summary, _UNITS[units]], comparison, chosen, rows, weights, seed)
        _write(report, [page])
    if output:
        _write(output, (_line(log[index], chosen.orders[index]) for index in chosen.schedule))
    if str(output) == "-" or str(report) == "-":
        return
    if as_json:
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


def _summary(chosen: "Plan", method: str, pin: int, pin_at: str, window: int | None) -> str:
    count = len(chosen.schedule)
    limits = [f"{pin} pinned at the {pin_at}"] * bool(pin) + [f"a window of {window}"] * bool(
        window
    )
    how = f"{method} with {' and '.join(limits)}" if limits else method
    change = f"saves {chosen.saving:.1%}" if chosen.saving >= 0 else f"adds {-chosen.saving:.1%}"
    optimal = chosen.cost == chosen.lower_bound or (method == "exact" and not limits)
    best = "the unconstrained optimum" if limits else "the optimum"
    quality = "is optimal" if optimal else f"is at most {chosen.gap:.2%} above {best}"
    return f"On {count:,} request{'s' * (count != 1)}, {how} {change}, and {quality}."


def _stored_chunks(context: typer.Context, log: Sequence["Request"]) -> dict[str, "Chunk"]:
    from hropedb.cli.connection import open_store
    from hropedb.export.chunks import ChunkReader
    from hropedb.workload import Chunk, require_chunks

    found = {}
    with open_store(context) as db:
        reader = ChunkReader(db)
        for name in dict.fromkeys(name for request in log for name in request.chunks):
            with suppress(NotFoundError):
                found[name] = Chunk(name, reader[name].text, None)
    require_chunks(log, found, "the store")
    return found


def _check_targets(targets: Iterable[Path | None], sources: Iterable[str | None]) -> None:
    taken = {Path(source).resolve() for source in sources if source and source != "-"}
    for target in filter(None, targets):
        if target.resolve() in taken:
            raise InvalidInputError(f"{target} is named twice, and would be overwritten")
        if not target.parent.is_dir():
            raise InvalidInputError(f"{target}: there is no folder {target.parent}")
        taken.add(target.resolve())


def _line(request: "Request", order: list[str]) -> str:
    return json.dumps({"id": request.id, "chunks": order, "question": request.question}) + "\n"


def _write(path: Path, pieces: Iterable[str]) -> None:
    from hropedb.export.files import replacing

    encoded = (piece.encode(errors="replace") for piece in pieces)
    if str(path) == "-":
        sys.stdout.buffer.writelines(encoded)
        return
    with replacing(path) as file:
        file.writelines(encoded)
