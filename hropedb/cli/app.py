"""The global options, and finding each command."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_group

from hropedb.cli import _COMMAND_MODULES
from hropedb.cli.output import warn
from hropedb.cli.quick import DEFAULT_STORE, STORE_VARIABLE, TOKEN_VARIABLE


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
            str, typer.Option(envvar=STORE_VARIABLE, help="A folder, or an http or postgresql URL.")
        ] = DEFAULT_STORE,
        token: Annotated[
            str | None, typer.Option(envvar=TOKEN_VARIABLE, help="For a server that asks for one.")
        ] = None,
        version: Annotated[
            bool,
            typer.Option(
                "--version", callback=_print_version, is_eager=True, help="Print the version."
            ),
        ] = False,
    ) -> None:
        """A versioned store for what language models read."""
        context.obj = store

    return app


def run(words: Sequence[str]) -> tuple[int, str]:
    """The exit status, and what was wrong with the words, if anything."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return build_app()(words, "hropedb", standalone_mode=False) or 0, ""
    except typer.TyperException as error:
        return error.exit_code, " ".join(error.format_message().split())
    except typer.Abort:
        return 1, "stopped"
