"""`hropedb traffic`: the exchanges that the gateway has recorded."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hropedb.cli.connection import open_store
from hropedb.cli.output import counted, json_flag, print_json, print_table, printable, progress, say
from hropedb.cli.parameters import WholeNumber, output_path
from hropedb.cli.times import local_time, parse_time
from hropedb.errors import NotFoundError
from hropedb.protocol.times import to_microseconds

if TYPE_CHECKING:
    from hropedb.gateway.recording.exchange import Summary
    from hropedb.gateway.recording.holdout import Comparison
    from hropedb.gateway.recording.reading import Recordings

commands = click.Group()

_prefix = click.option(
    "--prefix", default="", help="What --record was given, or one user or conversation below it."
)
_since = click.option("--since", metavar="TIME", help="From this time, or age such as 2h.")
_until = click.option("--until", metavar="TIME", help="Before this time.")


@contextmanager
def recorded(
    prefix: str, since: str | None, until: str | None = None, limit: int | None = None
) -> Iterator[tuple["Recordings", list["Summary"]]]:
    """The store's recordings, and those that the flags select, oldest first."""
    from hropedb.gateway.recording.reading import recordings_of

    since_us, until_us = (to_microseconds(parse_time(t), "the time") for t in (since, until))
    with open_store() as db:
        recordings = recordings_of(db)
        found = recordings.latest(prefix, since_us, until_us, limit)
        if prefix and not found and not recordings.latest(prefix, None, None, 1):
            raise NotFoundError(f"nothing is recorded under {prefix!r}")
        yield recordings, found


@commands.group()
def traffic() -> None:
    """List, show and export what the gateway has recorded."""


@traffic.command("list")
@_prefix
@_since
@_until
@click.option("--limit", "-n", type=WholeNumber(1), default=20, help="How many.")
@json_flag
def list_exchanges(
    prefix: str, since: str | None, until: str | None, limit: int, json: bool
) -> None:
    """The latest exchanges, newest first."""
    with recorded(prefix, since, until, limit) as (_, found):
        if json:
            print_json([summary.as_json() for summary in reversed(found)])
        else:
            _print_summaries(found[::-1])


def _print_summaries(summaries: list["Summary"]) -> None:
    def row(summary: "Summary") -> list[object]:
        facts, usage = summary.facts, summary.facts.usage
        counts = (usage.prompt_tokens, usage.cached_tokens) if usage else (None, None)
        is_plain = facts.ending in ("served", "refused")
        return [
            summary.id,
            local_time(summary.time),
            facts.url.removeprefix("/v1"),
            str(facts.status) if is_plain else f"{facts.status} {facts.ending}",
            *("-" if count is None else count for count in counts),
            facts.total_ms,
            summary.doc,
        ]

    header = ["id", "time", "route", "status", "prompt", "cached", "ms", "conversation"]
    print_table(header, map(row, summaries))


@traffic.command()
@click.argument("id")
@click.option(
    "--part",
    type=click.Choice(["body", "sent", "response"]),
    help="Print only this part, byte for byte.",
)
@json_flag
def show(id: str, part: str | None, json: bool) -> None:
    """One exchange: the request, what was sent on, and the answer."""
    from hropedb.gateway.recording.exchange import log_line
    from hropedb.gateway.recording.reading import recordings_of

    if part and json:
        raise click.UsageError("give either --part or --json")
    with open_store() as db:
        summary, contents = recordings_of(db).exchange(id)
    if part and not sys.stdout.isatty():
        sys.stdout.buffer.write(getattr(contents, part))
    elif part:
        _print_text(getattr(contents, part).decode(errors="replace"))
    elif json:
        print_json(log_line(summary, contents))
    else:
        _print_text(_indented(log_line(summary, contents)))


def _indented(value: object) -> str:
    return (
        json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()
    )


def _print_text(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n")


@traffic.command()
@_prefix
@_since
@_until
@click.option(
    "--output",
    "-o",
    type=output_path,
    required=True,
    metavar="FILE",
    help="The file to write, or - for standard output.",
)
def export(prefix: str, since: str | None, until: str | None, output: Path) -> None:
    """Write the exchanges as a log of JSON lines, oldest first."""
    from hropedb.export.files import is_stream, replacing
    from hropedb.gateway.recording.exchange import log_line

    count, is_piped = 0, str(output) == "-"
    with (
        recorded(prefix, since, until) as (recordings, found),
        nullcontext(sys.stdout.buffer) if is_piped else replacing(output) as file,
        progress("Exporting", len(found)) as advance,
    ):
        for exchange in recordings.read(found):
            file.write(json.dumps(log_line(*exchange), separators=(",", ":")).encode() + b"\n")
            count += 1
            advance(1)
    if not is_piped and not is_stream(output):
        say(f"Wrote {counted(count, 'exchange')} to {output}")


def print_holdout(comparison: "Comparison") -> None:
    """The optimised and the held-out conversations side by side, and what that says."""
    from hropedb.gateway.recording.holdout import LEAST_CONVERSATIONS

    groups = {"optimized": comparison.optimized, "held out": comparison.held_out}
    print_table(
        ["", "conversations", "requests", "prompt tokens", "cached", "computed a request"],
        [[name, *g[:4], f"{g.computed_tokens_per_request:,.1f}"] for name, g in groups.items()],
    )
    if comparison.saving is None:
        say("No saving can be measured: that needs the engine's cached tokens for both groups.")
        return
    verdict = f"By the engine's counts, optimising saves {comparison.saving:.1%} of computed tokens"
    if comparison.interval:
        low, high = comparison.interval
        say(f"{verdict} (95% interval: {low:.1%} to {high:.1%}).")
    else:
        say(f"{verdict}. An interval needs {LEAST_CONVERSATIONS} conversations in each group.")
