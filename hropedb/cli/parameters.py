"""Small tools for declaring Click parameters."""

import sys
from collections.abc import Callable
from functools import reduce, wraps
from inspect import signature
from pathlib import Path
from typing import Any, get_args

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class WholeNumber(click.IntRange):
    """Between a least value and, perhaps, a greatest."""

    name = "whole number"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if (number := int(super().convert(value, param, ctx))) > sys.maxsize:
            self.fail(f"{number} is too large.", param, ctx)
        return number


def output_path(text: str) -> Path:
    """Standard output is `-` under either name, so that no summary is mixed into it."""
    return Path("-" if text == "/dev/stdout" else text)


def file_path(text: str) -> Path:
    """For an output that is read back."""
    if text == "-":
        raise ValueError("name a file, since this one is read again later")
    return Path(text)


def one_of(literal: Any) -> click.Choice[str]:
    return click.Choice(get_args(literal))


def flag(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, help=help)


def stacked(*parameters: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(parameters), command)


def gathered(name: str, build: Callable[..., Any], *parameters: Decorator) -> Decorator:
    """Several parameters that reach a command as one, `name`: what `build` makes of them."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> None:
            own = {each: given.pop(each) for each in signature(build).parameters}
            command(**given, **{name: build(**own)})

        return stacked(*parameters)(gather)

    return decorate


def encoding_name(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise ValueError(f"there is no text encoding {text!r}") from None
    return text


encoding_option = click.option(
    "--encoding",
    type=encoding_name,
    metavar="NAME",
    help="The encoding of the files read, such as cp1252, if it is not Unicode.",
)
