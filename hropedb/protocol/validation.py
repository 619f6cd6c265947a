"""From a caller's JSON or msgpack to checked data, within the limits on what it may grow into."""

import json
import re
from collections.abc import Iterator, Sized
from itertools import islice
from typing import Any, TypeVar

import msgpack
from pydantic import TypeAdapter, ValidationError

from hropedb import limits
from hropedb.errors import InvalidInputError

T = TypeVar("T")
S = TypeVar("S", bound=Sized)

_CONTAINERS = {list, dict}
_MOST_FIELDS = 100  # more than any shape has
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def parse_json(given: bytes | str, what: str = "the body") -> Any:
    try:
        text = given if isinstance(given, str) else given.decode(json.detect_encoding(given))
        if len(text) > 2 * limits.BODY_VALUES.most:
            _check_count(text)
        data = _decode(text)
    except RecursionError:
        raise limits.NESTING_DEPTH.error() from None
    except ValueError as error:
        raise InvalidInputError(f"{what} is not JSON: {error}") from None
    if text.count("[") + text.count("{") > limits.NESTING_DEPTH.most:
        _check_depth(data)
    return data


def _check_count(text: str) -> None:
    """Before decoding, in which `[],` grows twentyfold. Each value follows `,` `[` or `{`."""
    most = limits.BODY_VALUES.most
    if sum(map(text.count, ",[{")) > most:
        marks = _STRING.sub("0", text, 2 * most + 1).translate(dict.fromkeys(b" \t\r\n"))
        limits.BODY_VALUES.check(sum(map(marks.count, ",[{")) - sum(map(marks.count, ("[]", "{}"))))


def parse_msgpack(body: bytes) -> Any:
    count = 0

    def counted(container: S) -> S:
        nonlocal count
        limits.BODY_VALUES.check(count := count + len(container))
        return container

    def refuse(*_: object) -> None:
        raise ValueError("it has an extension type")

    try:
        skimmer = msgpack.Unpacker(max_buffer_size=len(body) + 1)
        skimmer.feed(body)
        skimmer.skip()  # now the lengths that it declares are known to be true
        del skimmer
        most = limits.BODY_VALUES.most
        hooks = {"list_hook": counted, "object_hook": counted, "ext_hook": refuse}
        data = msgpack.unpackb(body, max_array_len=most, max_map_len=most, **hooks)
    except msgpack.StackError:
        raise limits.NESTING_DEPTH.error() from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        if "exceeds max_" in str(error):
            raise limits.BODY_VALUES.error() from None
        raise InvalidInputError(f"the body is not msgpack: {error or 'bad format'}") from None
    _check_depth(data)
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


def _check_depth(data: Any) -> None:
    for depth, _ in enumerate(_levels(data), 1):
        limits.NESTING_DEPTH.check(depth)


def validate(adapter: TypeAdapter[T], data: object, what: str, is_small: bool = False) -> T:
    """Raises an `InvalidInputError` that names the most specific fault."""
    try:
        if not is_small:
            _try_narrowed(adapter, data)
        return adapter.validate_python(data)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False, include_context=False)
    fault = max(faults, key=lambda f: (len(f["loc"]), f["type"] == "extra_forbidden"))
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
