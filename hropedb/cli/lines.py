"""Commands about lines: which match, and who wrote each."""

import sys

import click

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, printable
from hropedb.cli.parameters import WholeNumber
from hropedb.cli.snapshots import short
from hropedb.cli.times import local_time

commands = click.Group()


def _show(text: str) -> str:
    return "\t".join(map(printable, text.split("\t")))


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
