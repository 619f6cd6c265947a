"""Following changes, and erasing."""

import sys

import click

from hropedb import Move
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import counted, json_flag, print_json, say
from hropedb.cli.parameters import WholeNumber, flag
from hropedb.cli.snapshots import short
from hropedb.cli.times import local_time

commands = click.Group()


def _line(move: Move) -> str:
    action, ref = ("purge", "") if move.is_purge else (move.action, move.ref)
    words = move.position, local_time(move.time), action, move.doc, ref, short(move.snapshot)
    return "  ".join(str(word) for word in words if word)


@commands.command()
@options.prefix
@click.option("--after", type=WholeNumber(0), help="A position to go on from. The default is now.")
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Stop once nothing has come for so long.",
)
@json_flag
def watch(prefix: str, after: int | None, timeout: float | None, json: bool) -> None:
    """Print each change as it happens, a line for each."""
    with open_store() as db:
        for move in db.watch(prefix, after=after, timeout=timeout):
            print_json(move) if json else say(_line(move))
            sys.stdout.flush()


@commands.command()
@click.argument("prefix", required=False, help="Whole segments: users/17 is not users/170.")
@click.option("--prefix", "named_prefix", help="Another way to give PREFIX.")
@flag("--dry-run", help="Only name the documents.")
@json_flag
def erase(prefix: str | None, named_prefix: str | None, dry_run: bool, json: bool) -> None:
    """Remove for good every document under a prefix, deleted ones too."""
    if (prefix is None) == (named_prefix is None):
        raise click.UsageError("give the PREFIX, once")
    with open_store() as db:
        report = db.erase(prefix or named_prefix or "", dry_run=dry_run)
    if json:
        print_json(report)
        return
    for name in report.documents:
        say(name)
    count = counted(len(report.documents), "document")
    say(f"Would erase {count}" if dry_run else f"Erased {count}. Run gc, then compact, to finish")
