"""Values as JSON, each beside its way back. The client and the server both use these.

Bytes stay bytes in this form: `dumps` spells them `{"base64"}`, and msgpack has its own type.
"""

import base64
import json
from array import array
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

from hropedb import errors, limits
from hropedb.errors import Conflict, HropeError, InvalidInputError, MergeConflictError
from hropedb.protocol.checks import check_label, check_name
from hropedb.protocol.operations import Span
from hropedb.protocol.service import At, Retention
from hropedb.protocol.times import decode_time, encode_time
from hropedb.rope.content import flatten, utf8
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Move, Note, Record, Ref

Json: TypeAlias = dict[str, Any]

PIECES = "application/x-hropedb-pieces"
"""A run of msgpack values, for content that travels with JSON and may not fit in memory.

A str is a JSON document, a bin is the next piece of some content, and nil ends that content.
"""

_DURATIONS = ("max_age", "max_idle", "undo_window")
_ERRORS = {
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


def encode_content(content: Any) -> Any:
    if isinstance(content, str):
        if not content.isascii():
            utf8(content)  # JSON would join two lone surrogates into a character
        return content
    if isinstance(content, array):
        return content.tolist()
    if isinstance(content, Span):
        return {"span": without_none(encode_at(At(*content[:2])) | _range_of(content))}
    if isinstance(content, RopeTree):
        limits.BODY_BYTES.check(content.size_bytes)
        return spell_bytes(content.read(0, content.size_bytes)) | {"kind": content.kind}
    return content


def _range_of(span: Span) -> Json:
    return {"start": span.start, "stop": span.stop, "unit": span.unit}


def decode_content(given: Any) -> Any:
    if not isinstance(given, dict):
        return flatten(given)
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


def encode_at(at: At) -> Json:
    place = {"doc": check_name(at.doc), "at": check_name(at.ref, "the ref")}
    return place if at.as_of_us is None else place | {"as_of": encode_time(at.as_of_us)}


def decode_at(place: Any) -> At:
    return At(place["doc"], place.get("at", "main"), decode_time(place.get("as_of"), "as_of"))


def _encode_note(note: Note) -> Json:
    meta = json.loads(note.meta) if note.meta else {}
    return {"author": note.author, "message": note.message, "meta": meta}


def _decode_note(given: Json) -> Note:
    return Note(given["author"], given["message"], dumps(given["meta"]) if given["meta"] else None)


def encode_record(record: Record) -> Json:
    return {
        "id": record.id,
        "doc": record.doc,
        "kind": record.kind,
        "fingerprint": record.fingerprint,
        "length": record.length,
        "size_bytes": record.size_bytes,
        "parents": record.parents,
        "time": encode_time(record.time_us),
        **_encode_note(record.note),
    }


def decode_record(given: Json) -> Record:
    plain = {name: given[name] for name in Record._fields[:6]}
    parents, time_us = tuple(given["parents"]), decode_time(given["time"])
    return Record(**plain, parents=parents, time_us=time_us, note=_decode_note(given))


def encode_ref(ref: Ref) -> Json:
    time = encode_time(ref.time_us)
    return {"name": ref.name, "snapshot": ref.snapshot, "is_tag": ref.is_tag, "time": time}


def decode_ref(given: Json) -> Ref:
    return Ref(given["name"], given["snapshot"], given["is_tag"], decode_time(given["time"]))


_MOVE_FIELDS = ("position", "doc", "ref", "is_tag", "action", "snapshot")


def encode_move(move: Move) -> Json:
    plain = {name: getattr(move, name) for name in _MOVE_FIELDS}
    return plain | {"time": encode_time(move.time_us)} | _encode_note(move.note)


def decode_move(given: Json) -> Move:
    """A document's number means nothing outside its store, and does not travel."""
    plain = {name: given[name] for name in _MOVE_FIELDS}
    return Move(**plain, doc_number=0, time_us=decode_time(given["time"]), note=_decode_note(given))


def encode_rule(prefix: str, rule: Retention) -> Json:
    spans = {name: getattr(rule, name) for name in _DURATIONS}
    seconds = {f"{name}_seconds": s.total_seconds() for name, s in spans.items() if s is not None}
    return without_none({"prefix": prefix, "keep_last": rule.keep_last}) | seconds


def decode_rule(given: Any) -> tuple[str, Retention]:
    seconds = (given.get(f"{name}_seconds") for name in _DURATIONS)
    spans = (None if count is None else timedelta(seconds=count) for count in seconds)
    prefix = check_label(given.get("prefix", ""), "the prefix")
    return prefix, Retention(given.get("keep_last"), *spans)


def encode_error(error: HropeError) -> Json:
    fields: Json = {"code": error.code, "detail": str(error).encode(errors="replace").decode()}
    if isinstance(error, MergeConflictError):
        regions = [r._asdict() if isinstance(r, Conflict) else r for r in error.regions]
        fields |= {"regions": regions, "ours": error.ours, "theirs": error.theirs}
    return fields


def decode_error(body: bytes | str) -> HropeError | None:
    """None if `body` is no problem document of ours, as when a proxy answers."""
    with suppress(ValueError, TypeError, KeyError):
        given = json.loads(body)
        if given["code"] != MergeConflictError.code:
            return _ERRORS.get(given["code"], HropeError)(given["detail"])
        regions = list(map(_decode_region, given["regions"]))
        return MergeConflictError(given["detail"], regions, given["ours"], given["theirs"])
    return None


def _decode_region(region: Any) -> Any:
    if isinstance(region, dict) and "line" in region:
        return Conflict(**{side: decode_value(value) for side, value in region.items()})
    return decode_value(region)
