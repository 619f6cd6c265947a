"""`cat`, alone in its module so that it starts fast."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.snapshots import token_lines
from hropedb.rope.content import decode, whole_items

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
        snapshot = options.checkout(db, doc, at, as_of)
        with closing(snapshot.stream(start, stop, unit=unit)) as chunks:
            if raw or snapshot.kind != "tokens":
                sys.stdout.buffer.writelines(chunks)
                return
            pending = b""
            for chunk in chunks:
                whole = whole_items(pending := pending + chunk, "tokens")
                sys.stdout.buffer.write(token_lines(decode(pending[:whole], "tokens")))
                pending = pending[whole:]
