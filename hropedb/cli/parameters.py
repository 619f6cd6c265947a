"""Small tools for declaring Click parameters."""

from collections.abc import Callable
from functools import reduce, wraps
from inspect import signature
from typing import Any, get_args

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class WholeNumber(click.IntRange):
    """Between a least value and, perhaps, a greatest."""

    name = "whole number"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "N"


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
