"""From JSON or msgpack to checked data, within the limits on what a body may grow into.

A call into C keeps every other thread waiting, the event loop too. So each is given only a step.
"""

import io
import json
from collections.abc import Callable, Iterator, Sized
from itertools import islice
from typing import Any, TypeVar

import msgpack
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.server import json_steps

T = TypeVar("T")
S = TypeVar("S", bound=Sized)

MSGPACK = "application/msgpack"
MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")

STEP_BYTES = 1 << 16
STEP_ITEMS = 1 << 14

_CONTAINERS = {list, dict}
_MOST_FIELDS = 100  # more than any shape has


def parse_json(given: bytes | str, what: str = "the body") -> Any:
    count = 0

    def made(part: Any, depth: int) -> None:
        nonlocal count
        limits.BODY_VALUES.check(count := count + _measure(part, depth))

    try:
        text = given if isinstance(given, str) else given.decode(json.detect_encoding(given))
        return json_steps.decode(text, made)
    except RecursionError:
        raise limits.NESTING_DEPTH.error() from None
    except ValueError as error:
        raise InvalidInputError(f"{what} is not JSON: {error}") from None


class _Paced(io.BytesIO):
    """Each `read` is a call into Python, at which another thread may take its turn."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(STEP_BYTES if size is None else min(size, STEP_BYTES))


def parse_msgpack(body: bytes) -> Any:
    count = 0

    def counted(container: S) -> S:
        nonlocal count
        limits.BODY_VALUES.check(count := count + len(container))
        return container

    def refuse(*_: object) -> None:
        raise ValueError("it has an extension type")

    try:
        skimmer = msgpack.Unpacker(_Paced(body), max_buffer_size=len(body) + 1)
        skimmer.skip()  # now the lengths that it declares are known to be true
        if skimmer.tell() < len(body):
            raise ValueError("it goes on after its value")
        del skimmer
        data = msgpack.Unpacker(
            _Paced(body),
            max_buffer_size=len(body) + 1,
            list_hook=counted,
            object_hook=counted,
            ext_hook=refuse,
            max_array_len=limits.BODY_VALUES.most,
            max_map_len=limits.BODY_VALUES.most,
        ).unpack()
    except msgpack.StackError:
        raise limits.NESTING_DEPTH.error() from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        if "exceeds max_" in str(error):
            raise limits.BODY_VALUES.error() from None
        raise InvalidInputError(f"the body is not msgpack: {error or 'bad format'}") from None
    _measure(data, 0)
    return data


def _levels(data: Any) -> Iterator[list[Any]]:
    """Its containers, outermost first."""
    level: list[Any] = [[data]]
    while level := [
        child
        for parent in level
        for child in (parent.values() if type(parent) is dict else parent)
        if type(child) in _CONTAINERS
    ]:
        yield level


def _measure(data: Any, depth: int) -> int:
    """Checks how deep its containers go, below `depth` others, and counts what they hold."""
    count = 0
    for level in _levels(data):
        limits.NESTING_DEPTH.check(depth := depth + 1)
        count += sum(map(len, level))
    return count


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
    objects = (each for level in _levels(data) for each in level if type(each) is dict)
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
