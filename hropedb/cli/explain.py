"""`hropedb explain`: why does a log of requests miss the prefix cache?"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hropedb.cli import traffic
from hropedb.cli.output import json_flag, print_json, printable, warn
from hropedb.cli.parameters import WholeNumber, encoding_option, flag, output_path
from hropedb.cli.workload import check_targets, write_output
from hropedb.errors import HropeError, InvalidInputError

if TYPE_CHECKING:
    from hropedb.gateway.recording.holdout import Comparison

commands = click.Group()

_PRICE = click.FloatRange(0)


@commands.command()
@click.argument("logs", metavar="LOG...", nargs=-1)
@click.option("--recorded", metavar="PREFIX", help="Read the gateway's recordings, and not a log.")
@click.option("--since", metavar="TIME", help="With --recorded: from this time, or age such as 2h.")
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
    logs: tuple[str, ...],
    recorded: str | None,
    since: str | None,
    report: Path | None,
    fail_under: float | None,
    json: bool,
    **options: Any,
) -> None:
    """Show why a log of requests misses the prefix cache, what that costs, and how to fix it."""
    from hropedb.cli.explanation import print_explanation
    from hropedb.traffic import explain as profiler
    from hropedb.traffic.explain.page import render

    if json and str(report) == "-":
        raise InvalidInputError("--json and `-` both write to standard output")
    if fail_under != fail_under:
        raise InvalidInputError("--fail-under takes a share from 0 to 1")
    if bool(logs) == (recorded is not None):
        raise click.UsageError("give either a LOG or --recorded")
    if since is not None and logs:
        raise click.UsageError("--since needs --recorded")
    if options["encoding"] and not logs:
        raise click.UsageError("--encoding is for a LOG")
    check_targets([report], logs)
    with _long_work() as progress, _requests(logs, recorded, since) as (requests, holdout):
        found = profiler.explain(requests, progress=progress, **options)
    if report:
        title = ", ".join("standard input" if log == "-" else Path(log).name for log in logs)
        write_output(report, [render(title or recorded or "recordings", found)])
    if json:
        print_json(found.to_json() | ({} if logs else {"holdout": holdout and holdout.as_json()}))
    elif str(report) != "-":
        print_explanation(found)
        if holdout:
            print()
            traffic.print_holdout(holdout)
    for note in found.notes:
        warn(note)
    if fail_under is not None and found.share_of_attainable < fail_under:
        raise HropeError(
            f"the log gets {found.share_of_attainable:.1%} of the attainable hits, "
            f"which is under {fail_under:.1%}"
        )


@contextmanager
def _requests(
    logs: tuple[str, ...], prefix: str | None, since: str | None
) -> Iterator[tuple[Iterable[Any], "Comparison | None"]]:
    """What to explain, and for recordings of a holdout, how its two groups compare."""
    if prefix is None:
        yield [log if log == "-" else Path(log) for log in logs], None
        return
    from hropedb.gateway.recording.holdout import compare
    from hropedb.gateway.recording.reading import computed

    with traffic.recorded(prefix, since) as (recordings, found):
        yield recordings.entries(computed(found)), compare(found)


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
