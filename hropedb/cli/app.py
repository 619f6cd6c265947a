"""The global options, and finding each command."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from hropedb.cli.output import warn

_COMMAND_MODULES = (
    "documents",
    "history",
    "log",
    "lines",
    "chat",
    "branches",
    "registry",
    "feed",
    "compare",
    "merge",
    "upkeep",
    "init",
    "sync",
    "tree",
    "explain",
    "plan",
    "export",
    "run",
    "serve",
    "console",
    "traffic",
    "mcp",
    "tokens",
    "demo",
)


class _Commands(click.Group):
    """Loads one module after another, until one has the command."""

    def _load(self, wanted: str | None = None) -> None:
        for name in _COMMAND_MODULES:
            if wanted not in self.commands:
                self.commands.update(import_module(f"hropedb.cli.{name}").commands.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self._load(cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load()
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click would cut each summary short."""
        self._load()
        with formatter.section("Commands"):
            formatter.write_dl([(n, c.get_short_help_str(200)) for n, c in self.commands.items()])


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["--help", "-h"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.option(
    "--store",
    default=".hropedb",
    envvar="HROPEDB_STORE",
    show_envvar=True,
    help="A folder, or an http or postgresql URL.",
)
@click.option(
    "--token", envvar="HROPEDB_TOKEN", show_envvar=True, help="For a server that asks for one."
)
@click.version_option(package_name="hropedb", message="hropedb %(version)s")
def app(**_: Any) -> None:
    """A versioned store for what language models read."""


def run(words: Sequence[str]) -> tuple[int, str]:
    """The exit status, and what was wrong with the words, if anything."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            with app.make_context("hropedb", list(words)) as context:
                app.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code, ""
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code, ""
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and error.option_name in ("--store", "--token"):
            return error.exit_code, f"{error.option_name} goes before the command"
        return error.exit_code, " ".join(error.format_message().split())
    return 0, ""
