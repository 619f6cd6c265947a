"""Commands about lines: which match, and who wrote each."""

import sys

import click

from hropedb import Hit
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, printable
from hropedb.cli.parameters import WholeNumber, flag
from hropedb.cli.snapshots import short
from hropedb.cli.times import local_time

commands = click.Group()


def _show(text: str) -> str:
    return "\t".join(map(printable, text.split("\t")))


def _print_hit(hit: Hit) -> None:
    """As grep does: a colon after the number of a line that matches, and a dash for its context."""
    name = hit.doc + f" ({hit.branch})" * (hit.branch != "main") + f" {hit.path}" * bool(hit.path)
    said = f"[{hit.role}] {hit.text}" if hit.role else hit.text
    first = hit.line - len(hit.before)
    for line, text in enumerate((*hit.before, said, *hit.after), first):
        mark = ":" if line == hit.line else "-"
        print(_show(f"{name}{mark}{line + 1}{mark}{text}"))


@commands.command()
@click.argument("pattern", help="The text to find, within one line.")
@options.prefix
@flag("--regex", "-E", help="Take the pattern as a regular expression, in RE2's syntax.")
@flag("--ignore-case", "-i", help="Match capital and small letters alike.")
@click.option("--role", help="Only chat messages with this role.")
@click.option("--branch", "-b", help="Only branches of this name.")
@click.option("--context", "-C", type=WholeNumber(0), default=0, help="Lines on each side.")
@options.limit
@json_flag
def grep(
    pattern: str,
    prefix: str,
    regex: bool,
    ignore_case: bool,
    role: str | None,
    branch: str | None,
    context: int,
    limit: int | None,
    json: bool,
) -> None:
    """Find text in the head of every branch. The exit status is 1 if there is none."""
    with open_store() as db:
        hits = db.grep(
            pattern,
            prefix=prefix,
            regex=regex,
            ignore_case=ignore_case,
            role=role,
            branch=branch,
            context=context,
            limit=limit,
        )
        if json:
            print_json([hit._asdict() for hit in hits])
            return
        count = 0
        for count, hit in enumerate(hits, 1):
            if context and count > 1:
                print("--")
            _print_hit(hit)
    if not count:
        raise click.exceptions.Exit(1)


@commands.command()
@options.doc
@options.at
@options.as_of
@click.option("--start", type=WholeNumber(0), default=0, help="The lines to pass over.")
@click.option("--stop", type=WholeNumber(0), help="The number of the last line to show.")
@json_flag
def blame(doc: str, at: str, as_of: str | None, start: int, stop: int | None, json: bool) -> None:
    """Show which snapshot last changed each line."""
    with open_store() as db:
        lines = options.checkout(db, doc, at, as_of).blame(start, stop)
    if json:
        print_json(lines)
        return
    authors = {line.author: printable(line.author or "") for line in lines}
    width, digits = max(map(len, authors.values()), default=0), len(str(start + len(lines)))
    for line in lines:
        origin = f"{short(line.snapshot)} {authors[line.author]:{width}} {local_time(line.time)}"
        text = _show(line.text) if sys.stdout.isatty() else line.text
        print(f"{origin} {line.line + 1:{digits}}  {text}")
