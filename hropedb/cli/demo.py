"""`hropedb demo`."""

import click

import hropedb

commands = click.Group()


@commands.command()
def demo() -> None:
    """Store, edit, fork and plan real text, in a temporary folder. Needs no network."""
    from tempfile import TemporaryDirectory

    from hropedb.cli.tour import tour

    with TemporaryDirectory(prefix="hropedb-demo-") as folder, hropedb.connect(folder) as db:
        tour(db)
