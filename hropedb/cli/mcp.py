"""`hropedb mcp`."""

import click

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.parameters import flag
from hropedb.protocol.checks import make_note
from hropedb.versioning.scope import Scope

commands = click.Group()


@commands.command()
@click.option(
    "--prefix", help="Reach only this name and those below it: notes never takes in notes2."
)
@flag("--read-only", help="Offer no tool that writes.")
@options.author
def mcp(prefix: str | None, read_only: bool, author: str | None) -> None:
    """Give an agent the store as MCP tools, over standard input and output."""
    make_note(author)
    if prefix is not None:
        Scope.of_segments(prefix)  # so that an unset shell variable can't open the whole store

    from hropedb.integrations.mcp import make_server

    with open_store(create=not read_only) as db:
        make_server(db, prefix or "", read_only, author or "hropedb mcp").run()
