"""The command line. It imports only the modules that it needs, so that `cat` starts fast."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup
from typer.main import get_group

from hropedb.cli.output import printable, warn
from hropedb.errors import HropeError

_COMMAND_MODULES: tuple[str, ...] = ('cat', 'documents', 'history', 'branches', 'compare', 'merge', 'upkeep', 'cat', 'documents', 'history', 'branches', 'compare', 'merge', 'upkeep', 'sync', 'plan', 'export', 'run', 'serve', 'tokens', 'demo')


class _Commands(TyperGroup):
    """Loads one module after another, until one has the command."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._unloaded = iter(_COMMAND_MODULES)

    def _load(self, wanted: str | None = None) -> None:
        while wanted not in self.commands and (name := next(self._unloaded, None)):
            self.commands.update(get_group(import_module(f"hropedb.cli.{name}").commands).commands)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        self._load(cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: Any) -> list[str]:
        self._load()
        return super().list_commands(ctx)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hropedb {version('hropedb')}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )

    @app.callback()
    def options(
        context: typer.Context,
        store: Annotated[
            str, typer.Option(envvar="HROPEDB_STORE", help="A folder, or an http or postgresql URL.")
        ] = ".hropedb",
        token: Annotated[
            str | None, typer.Option(envvar="HROPEDB_TOKEN", help="For a server that asks for one.")
        ] = None,
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
        ] = False,
    ) -> None:
        """A versioned store for what language models read."""
        context.obj = store

    return app


def _fail(cause: object, status: int = 1) -> NoReturn:
    if cause:  # with no arguments at all, the help has been printed instead
        print(f"hropedb: {printable(str(cause))}", file=sys.stderr)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A failure is one line on standard error, and exit status 1, or 2 for a mistake in usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                sys.exit(build_app()(arguments, "hropedb", standalone_mode=False) or 0)
        finally:
            sys.stdout.flush()
    except typer.TyperException as error:
        _fail(" ".join(error.format_message().split()), error.exit_code)
    except typer.Abort:
        _fail("stopped")
    except HropeError as error:
        _fail(error)
    except MemoryError:
        _fail("there is not enough memory")
    except OSError as error:
        _drop_unwritable_output()
        where = f"{error.filename}: " if error.filename else ""
        _fail("" if isinstance(error, BrokenPipeError) else f"{where}{error.strerror or error}")


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
