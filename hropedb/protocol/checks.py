"""Checks on names and notes, made before anything is touched."""

import json
import re
from collections.abc import Mapping
from typing import Any

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.rope.content import utf8
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import NO_NOTE, Note

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_BAD_SEGMENT = re.compile(r"(?:^|/)(\.{0,2})(?:/|$)")
_valid_names = BoundedCache[str, str](4096)  # a commit checks its name at each layer
_ANCESTOR = re.compile(r"(.+)~([0-9]{0,9})")
_ID = re.compile(r"[0-9a-fA-F]{8,}")
_CONTAINERS = dict, list, tuple
_encode_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def looks_like_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def check_text(text: Any, what: str, limit: limits.Limit = limits.NAME_BYTES) -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be a str, not {type(text).__name__}")
    limit.check(len(utf8(text, what)))
    return text


def check_line(text: Any, what: str) -> str:
    """One short line: a key, a prefix, or a name."""
    label = check_text(text, what)
    if found := _CONTROL.search(label):
        raise InvalidInputError(f"{what} {label!r} has the control character {found[0]!r}")
    return label


def check_name(name: Any, what: str = "the document name") -> str:
    if type(name) is str and name in _valid_names:
        return name
    checked = check_line(name, what)
    if found := _BAD_SEGMENT.search(checked):
        fault = f"a {found[1]!r} segment" if found[1] else "an empty segment"
        raise InvalidInputError(f"{what} {checked!r} has {fault}")
    return _valid_names.put(checked, checked)


def is_id(ref: Any) -> bool:
    """Whether `ref` is an id or the start of one. If it is not, it must be a name."""
    if isinstance(ref, str) and len(ref) <= 64 and _ID.fullmatch(ref):
        return True
    return looks_like_id(check_name(ref, "the ref"))


def split_ancestor(ref: str) -> tuple[str, int] | None:
    """`main~2` is ("main", 2), and `main~` is ("main", 1). None for any other form."""
    found = _ANCESTOR.fullmatch(ref) if ref.count("~") <= limits.NESTING_DEPTH.most else None
    return (found[1], int(found[2] or 1)) if found else None


def check_ref_name(name: Any) -> str:
    if name != "main" and looks_like_id(check_name(name, "the branch or tag name")):
        raise InvalidInputError(f"the branch or tag name {name!r} looks like a snapshot id")
    return str(name)


def check_id(text: Any, what: str) -> str:
    if not isinstance(text, str) or not looks_like_id(text) or len(text) > 64:
        raise InvalidInputError(f"{what} must be a snapshot id, or 8 or more of its digits")
    return text.lower()


def check_count(value: Any, what: str, lowest: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < lowest:
        raise InvalidInputError(f"{what} must be an integer of at least {lowest}, not {value!r}")
    if value >= 2**63:
        raise InvalidInputError(f"{what} must be below 2**63")
    return value


def to_json(value: Any, what: str) -> str:
    """Compact JSON that keeps key order, and that reads back as what was given."""
    if isinstance(value, _CONTAINERS):
        _check_json(value, what, 1)
    try:
        return _encode_json(value)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{what} must hold JSON values: {error}") from None


def json_text(value: Any, what: str) -> str:
    """`to_json`, for a value with no lone surrogate."""
    utf8(text := to_json(value, what), what)
    return text


def _check_json(container: Any, what: str, depth: int) -> None:
    if depth > limits.NESTING_DEPTH.most:
        raise limits.NESTING_DEPTH.error(depth)
    if isinstance(container, dict):
        for key in container:
            if not isinstance(key, str):
                raise InvalidInputError(f"the keys in {what} must be strings")
        container = container.values()
    for item in container:
        if isinstance(item, _CONTAINERS):
            _check_json(item, what, depth + 1)


def object_text(mapping: Any, what: str) -> str:
    if not isinstance(mapping, Mapping):
        raise InvalidInputError(f"{what} must be a mapping, not {type(mapping).__name__}")
    return check_text(json_text(dict(mapping), what), what, limits.META_BYTES)


def meta_text(meta: Any) -> str | None:
    return None if meta is None or (text := object_text(meta, "meta")) == "{}" else text


def check_position(cursor: str, digits: int = 15) -> int:
    """A place in the log, or another number that a listing has given as its cursor."""
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < digits):
        raise InvalidInputError("that cursor is not one of this listing")
    return int(cursor)


def make_note(author: Any = None, message: Any = None, meta: Any = None) -> Note:
    if author is None and message is None and meta is None:
        return NO_NOTE
    return Note(
        None if author is None else check_line(author, "the author"),
        None if message is None else check_text(message, "the message", limits.MESSAGE_BYTES),
        meta_text(meta),
    )


def check_key(key: Any) -> str | None:
    if key == "":
        raise InvalidInputError("the idempotency key is empty")
    return None if key is None else check_line(key, "the idempotency key")


def check_page_size(limit: int) -> int:
    limits.PAGE_ITEMS.check(check_count(limit, "limit", 1))
    return limit
