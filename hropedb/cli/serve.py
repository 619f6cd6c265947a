"""`hropedb serve`."""

from typing import Annotated, Literal

import typer
from typer import Option

commands = typer.Typer()

_ACCESS, _LOAD, _GATEWAY = "Access", "Load", "Gateway"


@commands.command()
def serve(
    context: typer.Context,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8750,
    log_level: Annotated[
        Literal["info", "warning", "error"], Option(help="info logs every request.")
    ] = "info",
    gc_hours: Annotated[float, Option(min=0, max=1e6, help="Run gc this often. 0 is never.")] = 24,
    allow_anonymous: Annotated[
        bool,
        Option(
            "--allow-anonymous",
            help="While the store has no token, serve anyone, on any address.",
            rich_help_panel=_ACCESS,
        ),
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(help="A Host to answer to without tokens. Repeatable.", rich_help_panel=_ACCESS),
    ] = None,
    tls_cert: Annotated[
        str | None, Option(help="A PEM certificate chain, for https.", rich_help_panel=_ACCESS)
    ] = None,
    tls_key: Annotated[
        str | None, Option(help="Its key, if that is apart.", rich_help_panel=_ACCESS)
    ] = None,
    workers: Annotated[int, Option(min=1, max=256, help="Processes.", rich_help_panel=_LOAD)] = 1,
    max_requests: Annotated[
        int, Option(min=1, help="In progress in a worker. More get 503.", rich_help_panel=_LOAD)
    ] = 1024,
    drain_seconds: Annotated[
        int, Option(min=0, help="How long SIGTERM waits for requests.", rich_help_panel=_LOAD)
    ] = 25,
    engine: Annotated[
        list[str] | None,
        Option(help="An engine's URL, for chat completions. Repeatable.", rich_help_panel=_GATEWAY),
    ] = None,
    engine_key: Annotated[
        str | None,
        Option(envvar="HROPEDB_ENGINE_KEY", help="The engines' API key.", rich_help_panel=_GATEWAY),
    ] = None,
    engine_cache_tokens: Annotated[
        int, Option(min=1, help="The size of each engine's prefix cache.", rich_help_panel=_GATEWAY)
    ] = 1_000_000,
    tokenizer: Annotated[
        str | None,
        Option(help="A name or folder, for exports and the gateway.", rich_help_panel=_GATEWAY),
    ] = None,
) -> None:
    """Serve the store over HTTP."""
    from hropedb.server import run
    from hropedb.server.settings import Settings

    run.serve(
        Settings(
            context.obj,
            host=host,
            port=port,
            workers=workers,
            allow_anonymous=allow_anonymous,
            allowed_hosts=tuple(allow_host or ()),
            tls_cert=tls_cert,
            tls_key=tls_key,
            max_requests=max_requests,
            drain_seconds=drain_seconds,
            gc_hours=gc_hours,
            log_level=log_level,
            engines=tuple(engine or ()),
            engine_key=engine_key,
            engine_cache_tokens=engine_cache_tokens,
            tokenizer=tokenizer,
        )
    )
