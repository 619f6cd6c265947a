"""The parts of the wire form that no type implies: content, retention rules and errors.

Bytes stay bytes in this form: `dumps` spells them `{"base64"}`, and msgpack has its own type.
"""

import base64
import json
from array import array
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

from hropedb import errors, limits
from hropedb.errors import (
    Conflict,
    FileConflict,
    HropeError,
    InvalidInputError,
    MergeConflictError,
    TreeConflictError,
)
from hropedb.protocol.checks import check_line, check_name
from hropedb.protocol.operations import Span
from hropedb.protocol.service import Retention
from hropedb.rope.content import Kind, flatten, utf8
from hropedb.rope.tree import RopeTree

Json: TypeAlias = dict[str, Any]

MSGPACK = "application/msgpack"
PIECES = "application/x-hropedb-pieces"
"""A run of msgpack values, for content that travels with JSON and may not fit in memory.

A str is a JSON document, a bin is the next piece of some content, and nil ends that content.
"""

_DURATIONS = ("max_age", "max_idle", "undo_window")
ERRORS = {
    error.code: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, HropeError)
}


def spell_bytes(value: object) -> Json:
    if not isinstance(value, bytes):
        raise InvalidInputError(f"a {type(value).__name__} is not a valid argument here")
    return {"base64": base64.b64encode(value).decode()}


dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), check_circular=False, default=spell_bytes
).encode


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


class Attachment(NamedTuple):
    """Stands in for content of the kind `given`, which follows the JSON in `PIECES`."""

    given: Kind
    kind: Kind | None = None
    """The only kind of document that it fits, if there is only one."""


def encode_content(content: Any) -> Any:
    if isinstance(content, Attachment):
        return without_none({"attached": content.given, "kind": content.kind})
    if isinstance(content, str):
        if not content.isascii():
            utf8(content)  # JSON would join two lone surrogates into a character
        return content
    if isinstance(content, array):
        return content.tolist()
    if isinstance(content, Span):
        doc, at, start, stop, unit = content
        span = {"doc": check_name(doc), "at": check_name(at, "the ref"), "start": start}
        return {"span": without_none(span | {"stop": stop, "unit": unit})}
    if isinstance(content, RopeTree):
        limits.BODY_BYTES.check(content.size_bytes)
        return spell_bytes(content.read(0, content.size_bytes)) | {"kind": content.kind}
    return content


def decode_content(given: Any) -> Any:
    if not isinstance(given, dict):
        return flatten(given)
    if "attached" in given:
        return Attachment(given["attached"], given.get("kind"))
    if span := given.get("span"):
        at = span.get("at", "main")
        return Span(span["doc"], at, span.get("start", 0), span.get("stop"), span.get("unit"))
    try:
        data = base64.b64decode(given["base64"], validate=True)
    except ValueError:
        raise InvalidInputError("that is not base64") from None
    return RopeTree.build(given["kind"], data) if "kind" in given else data


def decode_value(given: Any) -> Any:
    """Content as users get it: a str, bytes, or a list of token ids."""
    return decode_content(given) if isinstance(given, dict) else given


def encode_rule(prefix: str, rule: Retention) -> Json:
    spans = {name: getattr(rule, name) for name in _DURATIONS}
    seconds = {f"{name}_seconds": s.total_seconds() for name, s in spans.items() if s is not None}
    return without_none({"prefix": prefix, "keep_last": rule.keep_last}) | seconds


def decode_rule(given: Any) -> tuple[str, Retention]:
    seconds = (given.get(f"{name}_seconds") for name in _DURATIONS)
    spans = (None if count is None else timedelta(seconds=count) for count in seconds)
    prefix = check_line(given.get("prefix", ""), "the prefix")
    return prefix, Retention(given.get("keep_last"), *spans)


def encode_error(error: HropeError) -> Json:
    fields: Json = {"code": error.code, "detail": str(error).encode(errors="replace").decode()}
    if isinstance(error, MergeConflictError):
        regions = list(map(_encode_region, error.regions))
        fields |= {"regions": regions, "ours": error.ours, "theirs": error.theirs}
    if isinstance(error, TreeConflictError):
        fields["conflicts"] = [
            file._asdict() | {"regions": list(map(_encode_region, file.regions))}
            for file in error.conflicts
        ]
    return fields


def decode_error(body: bytes | str) -> HropeError | None:
    """None if `body` is no problem document of ours, as when a proxy answers."""
    with suppress(ValueError, TypeError, KeyError):
        given = json.loads(body)
        if given["code"] == TreeConflictError.code:
            files = [
                FileConflict(f["path"], f["kind"], f["other_path"], _decode_regions(f) or ())
                for f in given["conflicts"]
            ]
            return TreeConflictError(given["detail"], files, given["ours"], given["theirs"])
        if given["code"] != MergeConflictError.code:
            return ERRORS.get(given["code"], HropeError)(given["detail"])
        regions = _decode_regions(given)
        return MergeConflictError(given["detail"], regions, given["ours"], given["theirs"])
    return None


def _encode_region(region: Any) -> Any:
    return region._asdict() if isinstance(region, Conflict) else region


def _decode_regions(given: Json) -> list[Any]:
    return list(map(_decode_region, given["regions"]))


def _decode_region(region: Any) -> Any:
    if isinstance(region, dict) and "line" in region:
        return Conflict(**{side: decode_value(value) for side, value in region.items()})
    return decode_value(region)
