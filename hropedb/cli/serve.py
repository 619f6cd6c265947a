"""`hropedb serve`."""

import math
from typing import Any

import click

from hropedb.cli import prompting
from hropedb.cli.connection import store_location
from hropedb.cli.parameters import WholeNumber, flag

commands = click.Group()


@commands.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=WholeNumber(0, 65535), default=8750, help="0 picks a free one.")
@click.option(
    "--log-level",
    type=click.Choice(["info", "warning", "error"]),
    default="info",
    help="info logs every request.",
)
@click.option(
    "--gc-hours", type=click.FloatRange(0, 1e6), default=24, help="Run gc this often. 0 is never."
)
@flag("--allow-anonymous", help="While the store has no token, serve anyone, on any address.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    help="A Host to answer to without tokens. Repeatable.",
)
@click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="ORIGIN",
    help="An origin, such as https://app.example, whose pages may call the server. Repeatable.",
)
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate chain, for https.")
@click.option("--tls-key", metavar="FILE", help="Its key, if that is apart.")
@click.option("--workers", type=WholeNumber(1, 256), default=1, help="Processes.")
@click.option(
    "--max-requests",
    type=WholeNumber(1),
    default=1024,
    help="In progress in a worker. More get 503.",
)
@click.option(
    "--drain-seconds", type=WholeNumber(0), default=25, help="How long SIGTERM waits for requests."
)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="URL",
    help="An engine or a hosted API, for the gateway to relay to. Repeatable.",
)
@prompting.engine_key
@prompting.engine_timeout
@click.option(
    "--engine-cache-tokens",
    type=WholeNumber(1),
    default=1_000_000,
    help="The size of each engine's prefix cache.",
)
@flag("--forward-auth", help="Send each caller's own API key on. Ours is then in X-Hropedb-Token.")
@click.option("--record", metavar="PREFIX", help="Keep every exchange, in documents under PREFIX.")
@click.option(
    "--optimize",
    metavar="LIST",
    multiple=True,
    callback=lambda _, __, lists: tuple(name.strip() for each in lists for name in each.split(",")),
    help="Some of tools,passages,marks,history, for all traffic.",
)
@click.option("--chunks", metavar="FILE", help="The texts of passages, for --optimize to find.")
@click.option("--chunks-prefix", metavar="PREFIX", help="The same, as the store's documents.")
@click.option("--passage-pattern", metavar="REGEX", help="Each match of it is one passage.")
@click.option(
    "--pin",
    type=WholeNumber(0),
    help="How many top passages --optimize keeps at one end, in order.",
)
@click.option("--pin-at", type=click.Choice(["end", "start"]), help="Where pinned passages go.")
@click.option(
    "--context-tokens",
    type=WholeNumber(1),
    help="The model's context, for --optimize history, if the engine doesn't say.",
)
@click.option(
    "--holdout",
    type=float,
    default=0.0,
    metavar="SHARE",
    help="The share of conversations that --optimize leaves alone, to compare with.",
)
@click.option("--tokenizer", metavar="NAME", help="A name or folder, for exports and the gateway.")
def serve(**settings: Any) -> None:
    """Serve the store over HTTP."""
    from hropedb_server import run
    from hropedb_server.settings import Settings

    if math.isnan(settings["gc_hours"]):  # which is outside no range
        raise click.BadParameter("nan is not a number", param_hint="'--gc-hours'")
    run.serve(Settings(store_location(), **settings))
