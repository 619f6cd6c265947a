"""Checks data from a caller against a pydantic type, and names the first fault."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from hropedb.errors import InvalidInputError

T = TypeVar("T")

STEP_ITEMS = 1 << 14

_CONTAINERS = {list, dict}
_MOST_FIELDS = 100  # more than any shape has


def levels(data: Any) -> Iterator[list[Any]]:
    """Its containers, outermost first."""
    level: list[Any] = [[data]]
    while level := [
        child
        for parent in level
        for child in (parent.values() if type(parent) is dict else parent)
        if type(child) in _CONTAINERS
    ]:
        yield level


def check_in_steps(given: Any, check: Callable[[Any], Any]) -> Any:
    """Wraps the validation of a list or a dict."""
    if (sort := type(given)) not in _CONTAINERS or len(given) <= STEP_ITEMS:
        return check(given)
    checked, rest = sort(), iter(given if sort is list else given.items())
    add = checked.extend if sort is list else checked.update
    while step := sort(islice(rest, STEP_ITEMS)):
        try:
            add(check(step))
        except ValidationError as error:
            fault: Any = _main_fault(error)
            place = fault["loc"]
            if place and sort is list:
                place = (len(checked) + place[0], *place[1:])
            kind = PydanticCustomError(fault["type"], fault["msg"])
            raise ValidationError.from_exception_data(
                error.title, [{"type": kind, "loc": place, "input": None}]
            ) from None
    return checked


def validate(adapter: TypeAdapter[T], data: object, what: str, is_small: bool = False) -> T:
    try:
        if not is_small:
            _try_narrowed(adapter, data)
        return adapter.validate_python(data)
    except ValidationError as error:
        fault = _main_fault(error)
    place = ".".join(f"{step!s:.80}" for step in fault["loc"])
    if fault["type"] == "extra_forbidden":
        sort = "parameter" if what == "the query" else "field"
        raise InvalidInputError(f"{what} has the unknown {sort} {place!r}")
    raise InvalidInputError(f"{place or what}: {fault['msg']:.300}")


def _try_narrowed(adapter: TypeAdapter[T], data: object) -> None:
    """Each unknown field is a fault, and millions would fill memory. So a few are tried first."""
    objects = (each for level in levels(data) for each in level if type(each) is dict)
    if not (wide := [each for each in objects if len(each) > _MOST_FIELDS]):
        return
    wholes = [each.copy() for each in wide]
    for each, whole in zip(wide, wholes, strict=True):
        each.clear()
        each.update(islice(whole.items(), _MOST_FIELDS))
    adapter.validate_python(data)
    for each, whole in zip(wide, wholes, strict=True):
        each.clear()
        each.update(whole)


def _main_fault(error: ValidationError) -> ErrorDetails:
    faults = error.errors(include_url=False, include_input=False, include_context=False)
    return max(faults, key=lambda f: (len(f["loc"]), f["type"] == "extra_forbidden"))
