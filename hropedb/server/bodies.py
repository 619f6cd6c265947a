"""From JSON or msgpack to checked data, within the limits on what a body may grow into."""

import json
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack
from pydantic import TypeAdapter, ValidationError

from hropedb import limits
from hropedb.errors import InvalidInputError

T = TypeVar("T")
S = TypeVar("S", bound=Sized)

MSGPACK = "application/msgpack"
MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")

_SCAN_CHARACTERS = 1 << 18


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_decode_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


def parse_json(given: bytes | str, what: str = "the body") -> Any:
    try:
        text = given if isinstance(given, str) else given.decode(json.detect_encoding(given))
        if len(text) > limits.BODY_VALUES.most:
            limits.BODY_VALUES.check(_count_values(text))
        data = _decode_json(text)
    except RecursionError:
        raise limits.NESTING_DEPTH.error() from None
    except ValueError as error:
        raise InvalidInputError(f"{what} is not JSON: {error}") from None
    if text.count("[") + text.count("{") > limits.NESTING_DEPTH.most:
        _check_depth(data)
    return data


def _count_values(text: str) -> int:
    """Those inside arrays and objects, without making them."""
    text = text.replace("\\\\", "").replace('\\"', "")
    count = in_string = 0
    for start in range(0, len(text), _SCAN_CHARACTERS):
        parts = text[start : start + _SCAN_CHARACTERS].split('"')
        outside = "_".join(parts[in_string::2])
        count += sum(map(outside.count, ",[{")) - outside.count("[]") - outside.count("{}")
        in_string ^= (len(parts) - 1) % 2
    return count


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
        data = msgpack.unpackb(
            body,
            list_hook=counted,
            object_hook=counted,
            ext_hook=refuse,
            max_array_len=limits.BODY_VALUES.most,
            max_map_len=limits.BODY_VALUES.most,
        )
    except msgpack.StackError:
        raise limits.NESTING_DEPTH.error() from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        if "exceeds max_" in str(error):
            raise limits.BODY_VALUES.error() from None
        raise InvalidInputError(f"the body is not msgpack: {error or 'bad format'}") from None
    _check_depth(data)
    return data


def _check_depth(data: Any) -> None:
    level: list[Any] = [[data]]
    depth = 0
    while level := [
        child
        for parent in level
        for child in (parent.values() if isinstance(parent, dict) else parent)
        if isinstance(child, list | dict)
    ]:
        limits.NESTING_DEPTH.check(depth := depth + 1)


def validate(adapter: TypeAdapter[T], data: object, what: str) -> T:
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        raise InvalidInputError(_explain(error, what)) from None


def _explain(error: ValidationError, what: str) -> str:
    if error.error_count() > 1000:
        return f"{what} has {error.error_count():,} faults"
    faults = error.errors(include_url=False, include_input=False, include_context=False)
    fault = max(faults, key=lambda f: (len(f["loc"]), f["type"] == "extra_forbidden"))
    place = ".".join(f"{step!s:.80}" for step in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return f"{what} has the unknown {'parameter' if what == 'the query' else 'field'} {place!r}"
    return f"{place or what}: {fault['msg']:.300}"
