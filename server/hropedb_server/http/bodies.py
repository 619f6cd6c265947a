"""From JSON or msgpack to checked data, within the limits on what a body may grow into.

A call into C keeps every other thread waiting, the event loop too. So each is given only a step.
"""

import io
import json
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.validation import levels
from hropedb_server.http import json_steps

S = TypeVar("S", bound=Sized)

MSGPACK = "application/msgpack"
MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")

STEP_BYTES = 1 << 16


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


def _measure(data: Any, depth: int) -> int:
    """Checks how deep its containers go, below `depth` others, and counts what they hold."""
    count = 0
    for level in levels(data):
        limits.NESTING_DEPTH.check(depth := depth + 1)
        count += sum(map(len, level))
    return count
