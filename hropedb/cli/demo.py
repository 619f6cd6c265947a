"""`hropedb demo`."""

import click

import hropedb
from hropedb.cli.console import no_browser, port, serve_console
from hropedb.cli.parameters import flag

commands = click.Group()


@commands.command()
@flag("--console", "in_console", help="Fill a store with examples, and open the console on it.")
@port
@no_browser
def demo(in_console: bool, port: int | None, no_browser: bool) -> None:
    """Store, edit, fork and plan real text, in a temporary folder. Needs no network."""
    from tempfile import TemporaryDirectory

    from hropedb.cli.examples import fill
    from hropedb.cli.tour import tour

    if not in_console and (port is not None or no_browser):
        raise click.UsageError("--port and --no-browser go with --console")
    with TemporaryDirectory(prefix="hropedb-demo-") as folder, hropedb.connect(folder) as db:
        if in_console:
            fill(db)
            print("This store is temporary. Its texts, its traffic and their counts are made up.")
            serve_console(folder, port, no_browser)
        else:
            tour(db)
