"""The command line. Commands import what they need when they run, so that `cat` starts fast."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from hropedb.errors import HropeError

_COMMAND_MODULES: tuple[str, ...] = ("plan", "export", "run")


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def options(
        context: typer.Context,
        store: Annotated[
            str, typer.Option(envvar="HROPEDB_STORE", help="A folder, or an http or postgresql URL.")
        ] = ".hropedb",
        token: Annotated[
            str | None, typer.Option(envvar="HROPEDB_TOKEN", help="For a server that asks for one.")
        ] = None,
    ) -> None:
        """A versioned store for what language models read."""
        context.obj = store

    for name in _COMMAND_MODULES:
        app.add_typer(import_module(f"hropedb.cli.{name}").commands)
    return app


def main() -> None:
    """Runs a command. A user's mistake is one line on standard error, and exit status 1."""
    try:
        build_app()(prog_name="hropedb")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except HropeError as error:
        sys.exit(f"hropedb: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"hropedb: {where}{error.strerror or error}")
