"""Looking after a store: its size, its soundness, and what it keeps."""

from dataclasses import asdict
from typing import Any

import click

from hropedb import CorruptionError, Retention
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import (
    counted,
    json_flag,
    print_figures,
    print_json,
    print_table,
    printable,
    progress,
)
from hropedb.cli.parameters import WholeNumber, flag
from hropedb.cli.snapshots import short
from hropedb.cli.times import duration, parse_duration

commands = click.Group()

_SNAPSHOTS_SHOWN = 10


def _print_report(report: Any, json: bool) -> None:
    if json:
        print_json(report)
    else:
        print_figures({name: value for name, value in asdict(report).items() if value is not None})


@commands.command()
@options.prefix
@json_flag
def stats(prefix: str, json: bool) -> None:
    """Count what is stored: all versions' bytes, the distinct ones, and those on disk."""
    with open_store() as db, progress("Counting", None):
        report = db.stats(prefix)
    _print_report(report, json)


@commands.command()
@json_flag
def verify(json: bool) -> None:
    """Read and check everything. The exit status is 1 if anything is damaged."""
    with open_store() as db, progress("Verifying", None):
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
@flag("--dry-run", help="Only say what would go.")
@json_flag
def gc(dry_run: bool, json: bool) -> None:
    """Apply retention, drop what nothing reaches, and pack the rest."""
    with open_store() as db, progress("Collecting", None):
        report = db.gc(dry_run=dry_run)
    if not json:
        print("Would drop:" if dry_run else "Dropped:")
    _print_report(report, json)


@commands.command()
@options.prefix
@click.option(
    "--keep-last", type=WholeNumber(1), help="Keep this many snapshots of each branch and tag."
)
@click.option("--max-age", metavar="AGE", help="Keep snapshots this young, such as 30d.")
@click.option("--max-idle", metavar="AGE", help="Delete branches, but main, idle this long.")
@click.option("--undo-window", metavar="AGE", help="How long resets and deletions can be undone.")
@flag("--clear", help="First remove the prefix's rule.")
@json_flag
def retention(
    prefix: str, keep_last: int | None, clear: bool, json: bool, **spans: str | None
) -> None:
    """List the rules that gc applies, or change that of a prefix."""
    changes: dict[str, Any] = {
        name: parse_duration(text) for name, text in spans.items() if text is not None
    }
    if keep_last is not None:
        changes["keep_last"] = keep_last
    with open_store() as db:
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
            [
                name or "(all)",
                rule.keep_last or "-",
                *(duration(span) for span in (rule.max_age, rule.max_idle, rule.undo_window)),
            ]
            for name, rule in rules.items()
        ),
    )


def _size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a size such as 50000, 200MB or 1.5GiB") from None


@commands.command()
@click.option(
    "--prefix",
    default="",
    show_default=False,
    help="Cap this document and those below it, such as users/17. The default is the whole store.",
)
@click.option("--max-bytes", type=_size, metavar="SIZE", help="The cap, such as 200MB or 1.5GiB.")
@flag("--clear", help="Remove the prefix's quota.")
@json_flag
def quota(prefix: str, max_bytes: int | None, clear: bool, json: bool) -> None:
    """List the caps on stored bytes, or set that of a name prefix."""
    if clear and max_bytes is not None:
        raise click.UsageError("give either --max-bytes or --clear")
    with open_store() as db, progress("Counting", None):
        if clear or max_bytes is not None:
            db.set_quota(prefix, max_bytes=max_bytes)
        below = prefix and prefix.removesuffix("/") + "/"
        quotas = {name: each for name, each in db.quotas().items() if f"{name}/".startswith(below)}
    if json:
        print_json(quotas)
        return
    rows = ([name or "(all)", each.max_bytes, each.used_bytes] for name, each in quotas.items())
    print_table(["prefix", "max bytes", "used bytes"], rows)


@commands.command()
@json_flag
def compact(json: bool) -> None:
    """Return the space that gc freed to the system. No other process may have the folder open."""
    with open_store() as db, progress("Compacting", None):
        db.compact()
    if json:
        print_json({"compacted": True})
        return
    print("Compacted")


@commands.command()
@click.argument("folder", help="A new or empty folder.")
@json_flag
def backup(folder: str, json: bool) -> None:
    """Copy the store into a folder, even while it is in use. The copy is a store."""
    with open_store() as db, progress("Copying", None):
        db.backup(folder)
    if json:
        print_json({"folder": folder})
        return
    print(f"Copied to {printable(folder)}")
