"""Kinds, units and edits: how Python values become the bytes of a rope, and back."""

import operator
import sys
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from hropedb import limits
from hropedb.errors import InvalidInputError

Kind: TypeAlias = Literal["text", "bytes", "tokens"]
Unit: TypeAlias = Literal["char", "byte", "token", "utf16", "line"]
if TYPE_CHECKING:
    Flat: TypeAlias = str | bytes | array[int]
else:
    Flat = str | bytes | array  # which takes no subscript before Python 3.12
"""Content once checked: text, bytes, or an array of token ids."""
Value: TypeAlias = str | bytes | bytearray | memoryview | Sequence[int]
"""Content as callers give it. NumPy arrays of token ids work too."""

KINDS: tuple[Kind, ...] = ("text", "bytes", "tokens")
FLAT_TYPES = (str, bytes, array)
_MAX_OFFSET = 2**63 - 1


class Edit(NamedTuple):
    """Removes `delete` units at `offset`, and puts `insert` there."""

    offset: int
    delete: int
    insert: Any


class Edits(NamedTuple):
    """A checked list of edits, by column."""

    offsets: "array[int]"
    deletes: "array[int]"
    inserts: Sequence[Any]


def check_kind(kind: Any) -> Kind:
    if kind not in KINDS:
        raise InvalidInputError(f"unknown kind {kind!r}: use text, bytes or tokens")
    return KINDS[KINDS.index(kind)]


def check_offset(value: Any, what: str = "offset") -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInputError(f"{what} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number <= _MAX_OFFSET:
        raise InvalidInputError(f"{what} {number} is out of range")
    return number


def check_range(start: Any, stop: Any, unit: Any) -> tuple[int, int | None]:
    if unit == "raw":
        raise InvalidInputError("there is no unit 'raw'")
    return check_offset(start, "start"), None if stop is None else check_offset(stop, "stop")


def flatten(value: Any) -> Flat:
    if isinstance(value, (str, bytes)):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if (dimensions := getattr(value, "ndim", 0)) > 1:
        raise InvalidInputError(f"an array of token ids must have 1 dimension, not {dimensions}")
    is_array = isinstance(value, array) or dimensions == 1
    if not is_array and not isinstance(value, Sequence):
        raise InvalidInputError(
            f"content must be str, bytes or a sequence of token ids, not {type(value).__name__}"
        )
    if isinstance(value, array) and value.typecode == "I":
        return value[:]
    try:
        return array("I", value.tolist() if is_array else value)
    except (TypeError, OverflowError):
        raise InvalidInputError("token ids must be integers from 0 to 4,294,967,295") from None


def kind_of(flat: Flat) -> Kind:
    return "text" if isinstance(flat, str) else "bytes" if isinstance(flat, bytes) else "tokens"


def check_fit(given: Kind, kind: Kind) -> None:
    """Bytes may go into text, where they must be UTF-8. No other kinds mix."""
    if given != kind and (given, kind) != ("bytes", "text"):
        raise InvalidInputError(f"mixed kinds: {given} can't go into content of the kind {kind}")


def check_cast(given: Kind, kind: Kind) -> None:
    """Checks a conversion to a kind that was asked for: only to or from bytes is allowed."""
    if given != kind and "bytes" not in (given, kind):
        raise mixed_kinds(given, kind)


def mixed_kinds(one: Kind, other: Kind) -> InvalidInputError:
    return InvalidInputError(f"mixed kinds: {one} and {other}")


def utf8(text: str, what: str = "the text", offset: int = 0) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        point, at = ord(text[error.start]), offset + error.start
        raise InvalidInputError(f"{what} has a lone surrogate, U+{point:04X}, at {at}") from None


def to_bytes(flat: Flat, offset: int = 0) -> bytes:
    """`offset` is where `flat` stands in the caller's content, for an error to say."""
    if isinstance(flat, str):
        return utf8(flat, "the text", offset)
    return flat if isinstance(flat, bytes) else _little_endian(flat).tobytes()


def encode(flat: Flat, kind: Kind) -> bytes:
    """The bytes of `flat` as part of a rope of `kind`. Empty content fits any kind."""
    if kind == "text" and type(flat) is str:
        return utf8(flat)
    if flat:
        check_fit(kind_of(flat), kind)
    return to_bytes(flat)


def decode(data: bytes | bytearray, kind: Kind) -> Any:
    """A str, bytes, or a list of token ids."""
    if kind == "text":
        return data.decode()
    return bytes(data) if kind == "bytes" else _little_endian(array("I", data)).tolist()


def _little_endian(tokens: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        tokens = tokens[:]
        tokens.byteswap()
    return tokens


def whole_items(data: bytes | memoryview, kind: Kind) -> int:
    """The size of `data` less a last character or token that is cut short."""
    if kind == "tokens":
        return len(data) - len(data) % 4
    if kind == "text":
        for back, lowest_lead in ((1, 0xC0), (2, 0xE0), (3, 0xF0)):
            if len(data) >= back and data[-back] >= lowest_lead:
                return len(data) - back
    return len(data)


def gather_edits(edits: Iterable[Sequence[Any]], convert: Callable[[Any], Any] = flatten) -> Edits:
    """Checks `(offset, delete, insert)` triples. Inserts other than str go through `convert`."""
    try:
        listed = edits if isinstance(edits, list) else list(edits)
        limits.EDITS_PER_CALL.check(len(listed))
        offsets = [offset for offset, _, _ in listed]
        deletes = [edit[1] for edit in listed]
        inserts = [edit[2] for edit in listed]
    except (TypeError, ValueError, KeyError):
        raise InvalidInputError("edits must be a list of (offset, delete, insert)") from None
    if set(map(type, inserts)) != {str}:
        inserts = [convert(insert) for insert in inserts]
    return Edits(_column(offsets, "offset"), _column(deletes, "delete count"), inserts)


def _column(values: list[Any], what: str) -> "array[int]":
    try:
        if not values or min(values) >= 0:
            return array("q", values)
    except (TypeError, OverflowError):
        pass
    return array("q", [check_offset(value, what) for value in values])
