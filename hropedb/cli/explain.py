"""`hropedb explain`: why does a log of requests miss the prefix cache?"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from hropedb.cli.output import json_flag, print_json, printable, warn
from hropedb.cli.parameters import WholeNumber, encoding_option, flag, output_path
from hropedb.cli.workload import check_targets, write_output
from hropedb.errors import HropeError, InvalidInputError

commands = click.Group()

_PRICE = click.FloatRange(0)


@commands.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--tokenizer", metavar="NAME", help="A model's name or folder, to count its tokens.")
@encoding_option
@click.option("--input-price", type=_PRICE, metavar="USD", help="For a million tokens of input.")
@click.option("--cached-price", type=_PRICE, metavar="USD", help="For a million cached tokens.")
@click.option("--minimum-tokens", type=WholeNumber(0), help="The least that the provider caches.")
@flag("--own-engine", help="No model is hosted, whatever its name.")
@click.option(
    "--report", type=output_path, metavar="FILE", help="Write a self-contained HTML page."
)
@click.option(
    "--fail-under",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Exit with 1 if the log gets less than this share of the attainable hits.",
)
@json_flag
def explain(
    logs: tuple[str, ...], report: Path | None, fail_under: float | None, json: bool, **options: Any
) -> None:
    """Show why a log of requests misses the prefix cache, what that costs, and how to fix it."""
    from hropedb.cli.explanation import print_explanation
    from hropedb.traffic import explain as profiler
    from hropedb.traffic.explain.page import render

    if json and str(report) == "-":
        raise InvalidInputError("--json and `-` both write to standard output")
    if fail_under != fail_under:
        raise InvalidInputError("--fail-under takes a share from 0 to 1")
    check_targets([report], logs)
    with _long_work() as progress:
        sources = [log if log == "-" else Path(log) for log in logs]
        found = profiler.explain(sources, progress=progress, **options)
    if report:
        title = ", ".join("standard input" if log == "-" else Path(log).name for log in logs)
        write_output(report, [render(title, found)])
    if json:
        print_json(found.to_json())
    elif str(report) != "-":
        print_explanation(found)
    for note in found.notes:
        warn(note)
    if fail_under is not None and found.share_of_attainable < fail_under:
        raise HropeError(
            f"the log gets {found.share_of_attainable:.1%} of the attainable hits, "
            f"which is under {fail_under:.1%}"
        )


@contextmanager
def _long_work() -> Iterator[Callable[[str], object]]:
    """Yields a function that shows what is being done, on a terminal.

    A log is millions of tuples and no cycles, so Python's collector is kept from walking them.
    """
    from rich.console import Console
    from rich.text import Text

    gc.disable()
    try:
        if sys.stderr.isatty():
            with Console(stderr=True).status("Reading") as status:
                yield lambda words: status.update(Text(printable(words)))
        else:
            yield lambda _: None
    finally:
        gc.enable()
