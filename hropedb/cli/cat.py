"""`cat`, alone in its module so that it starts fast."""

from typing import Annotated

import typer

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.quick import print_content

commands = typer.Typer()


@commands.command()
def cat(
    context: typer.Context,
    doc: options.Doc,
    at: Annotated[
        str,
        typer.Option("--at", "--branch", "-b", metavar="REF", help="A branch, tag, id or REF~N."),
    ] = "main",
    as_of: options.AsOf = None,
    start: Annotated[int, typer.Option(min=0, help="Where to start, counting from 0.")] = 0,
    stop: Annotated[int | None, typer.Option(min=0, help="Stop before this offset.")] = None,
    unit: options.UnitOption = None,
    raw: Annotated[bool, typer.Option("--raw", help="Tokens as little-endian uint32.")] = False,
) -> None:
    """Print a document, byte for byte. Tokens are printed one a line."""
    with open_store(context) as db:
        print_content(options.checkout(db, doc, at, as_of), start, stop, unit, raw)
