"""Checks of single arguments."""

from collections.abc import Sequence
from typing import SupportsIndex

from hropedb.errors import InvalidInputError


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or int(value) < least:
        raise InvalidInputError(f"{name} must be a whole number from {least} up, not {value!r:.80}")
    return int(value)


def one_of(name: str, value: object, choices: Sequence[str]) -> int:
    """Returns the position of the choice."""
    if value not in choices:
        raise InvalidInputError(f"{name} must be one of {', '.join(choices)}, not {value!r:.80}")
    return choices.index(value)
