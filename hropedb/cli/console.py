"""`hropedb console`."""

import threading

import click

from hropedb.cli.connection import open_store, store_is_server, store_location
from hropedb.cli.parameters import WholeNumber, flag

commands = click.Group()

port = click.option("--port", type=WholeNumber(0, 65535), help="The default is any free one.")
no_browser = flag("--no-browser", help="Only print the address.")


def _show(server_url: str, no_browser: bool, hint: str = "") -> threading.Thread:
    """On a thread, since a browser that runs in the terminal returns only when it is closed."""
    import webbrowser

    url = f"{server_url.removesuffix('/')}/console/"
    print(f"The console is at {url}{hint}", flush=True)
    opening = threading.Thread(target=lambda: no_browser or webbrowser.open(url), daemon=True)
    opening.start()
    return opening


def serve_console(store: str, port: int | None, no_browser: bool) -> None:
    from hropedb_server import run
    from hropedb_server.settings import Settings

    settings = Settings(store, port=port or 0, gc_hours=0, drain_seconds=1, log_level="warning")
    run.serve(settings, lambda url: _show(url, no_browser, " (Ctrl-C stops it)"))


@commands.command()
@port
@no_browser
def console(port: int | None, no_browser: bool) -> None:
    """Open the store in a browser. It is served to this machine alone."""
    if not store_is_server():
        open_store().close()
        serve_console(store_location(), port, no_browser)
    elif port is None:
        _show(store_location(), no_browser).join()
    else:
        raise click.UsageError("--port is for a local store: a server has a console of its own")
