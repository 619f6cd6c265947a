"""Looking after a store: its size, its soundness, and what it keeps."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated, Any

import typer

from hropedb import CorruptionError, Retention
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import JsonFlag, print_json, print_table, printable, progress
from hropedb.cli.snapshots import counted, short

commands = typer.Typer()

_SNAPSHOTS_SHOWN = 10


def _print_figures(report: Any, json: bool) -> None:
    if json:
        print_json(report)
        return
    figures = {name: value for name, value in asdict(report).items() if value is not None}
    print_table([name.replace("_", " ") for name in figures], [list(figures.values())])


@commands.command()
def stats(context: typer.Context, prefix: options.Prefix = "", json: JsonFlag = False) -> None:
    """Count what is stored: all versions' bytes, the distinct ones, and those on disk."""
    with open_store(context) as db, progress("Counting", None):
        report = db.stats(prefix)
    _print_figures(report, json)


@commands.command()
def verify(context: typer.Context, json: JsonFlag = False) -> None:
    """Read and check everything. The exit status is 1 if anything is damaged."""
    with open_store(context) as db, progress("Verifying", None):
        report = db.verify()
    if json:
        print_json(report)
    else:
        for problem in report.problems:
            print(printable(problem.description))
            for doc, snapshot in problem.snapshots[:_SNAPSHOTS_SHOWN]:
                print(f"  affects {short(snapshot)} of {printable(doc)}")
            if (more := len(problem.snapshots) - _SNAPSHOTS_SHOWN) > 0:
                print(f"  and {more:,} more, which --json lists")
        print(
            f"Checked {counted(report.snapshots, 'snapshot')} and {counted(report.nodes, 'node')}"
        )
    if report.problems:
        raise CorruptionError(f"the store has {counted(len(report.problems), 'problem')}")


@commands.command()
def gc(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    json: JsonFlag = False,
) -> None:
    """Apply retention, drop what nothing reaches, and pack the rest."""
    with open_store(context) as db, progress("Collecting", None):
        report = db.gc(dry_run=dry_run)
    if not json:
        print("Would drop:" if dry_run else "Dropped:")
    _print_figures(report, json)


def _duration(span: timedelta | None) -> str:
    if span is None:
        return "-"
    seconds = span.total_seconds()
    unit = next((unit for unit in "dhm" if seconds % options.SECONDS_IN[unit] == 0), "s")
    return f"{seconds / options.SECONDS_IN[unit]:.12g}{unit}"


@commands.command()
def retention(
    context: typer.Context,
    prefix: options.Prefix = "",
    keep_last: Annotated[
        int | None, typer.Option(min=1, help="Keep this many snapshots of each branch and tag.")
    ] = None,
    max_age: Annotated[
        str | None, typer.Option(metavar="AGE", help="Keep snapshots this young, such as 30d.")
    ] = None,
    max_idle: Annotated[
        str | None, typer.Option(metavar="AGE", help="Delete branches, but main, idle this long.")
    ] = None,
    undo_window: Annotated[
        str | None, typer.Option(metavar="AGE", help="How long resets and deletions can be undone.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="First remove the prefix's rule.")] = False,
    json: JsonFlag = False,
) -> None:
    """List the rules that gc applies, or change that of a prefix."""
    spans = {"max_age": max_age, "max_idle": max_idle, "undo_window": undo_window}
    changes: dict[str, Any] = {
        name: options.parse_duration(text) for name, text in spans.items() if text is not None
    }
    if keep_last is not None:
        changes["keep_last"] = keep_last
    with open_store(context) as db:
        if changes or clear:
            rule = Retention() if clear else db.retention().get(prefix, Retention())
            db.set_retention(prefix, **asdict(rule) | changes)
        rules = db.retention()
    if json:
        print_json(rules)
        return
    print_table(
        ["prefix", "keep last", "max age", "max idle", "undo window"],
        (
            [name or "(all)", rule.keep_last or "-", *(_duration(getattr(rule, s)) for s in spans)]
            for name, rule in rules.items()
        ),
    )


@commands.command()
def compact(context: typer.Context, json: JsonFlag = False) -> None:
    """Return the space that gc freed to the system. No other process may have the folder open."""
    with open_store(context) as db, progress("Compacting", None):
        db.compact()
    if json:
        print_json({"compacted": True})
        return
    print("Compacted")


@commands.command()
def backup(
    context: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    json: JsonFlag = False,
) -> None:
    """Copy a folder store, even while it is in use. The copy is a store."""
    with open_store(context) as db, progress("Copying", None):
        db.backup(folder)
    if json:
        print_json({"folder": folder})
        return
    print(f"Copied to {printable(folder)}")
