"""Turns declared values into JSON data and back, by their types. Client and server share it.

A request leaves out what is None, and its decoder checks what a caller could get wrong beyond its
shape. An answer has every field, and its decoder passes over those that it does not know.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, get_args, get_origin

from hropedb import limits
from hropedb.protocol import wire
from hropedb.protocol.checks import check_name, check_text, make_note, meta_text
from hropedb.protocol.declarations import (
    REQUIRED,
    Field,
    Route,
    describe,
    fields_of,
    is_record,
    result_of,
)
from hropedb.protocol.messages import given_lines
from hropedb.protocol.operations import OPERATIONS, Operation
from hropedb.protocol.times import decode_time, encode_time
from hropedb.protocol.wire import Json
from hropedb.rope.content import Edits, gather_edits
from hropedb.storage.records import Note

LOCAL_FIELDS = {"etag": None, "doc_number": 0, "caller": None}
"""These mean nothing outside their store, and do not travel. The far side gets these values."""


class Codec(NamedTuple):
    """Either function may be None, for a value that is JSON data as it is."""

    encode: Callable[[Any], Any] | None = None
    decode: Callable[[Any], Any] | None = None


def _encode_note(note: Note) -> Json:
    meta = json.loads(note.meta) if note.meta else {}
    return {"author": note.author, "message": note.message, "meta": meta}


def _decode_note(given: Json) -> Note:
    meta = wire.dumps(given["meta"]) if given["meta"] else None
    return Note(given["author"], given["message"], meta)


def _encode_given_note(note: Note) -> Json:
    """`meta` goes as text, so that it may nest as deep in a request as anywhere."""
    return wire.without_none({"author": note.author, "message": note.message, "meta": note.meta})


def _decode_given_note(given: Json) -> Note:
    return make_note(given.get("author"), given.get("message"), given.get("meta"))


def _encode_edits(edits: Edits) -> list[Any]:
    inserts = map(wire.encode_content, edits.inserts)
    return list(zip(edits.offsets, edits.deletes, inserts, strict=True))


def _decode_edits(edits: list[Any]) -> Edits:
    triples = [
        (edit["offset"], edit.get("delete", 0), edit.get("insert", ""))
        if isinstance(edit, dict)
        else edit
        for edit in edits
    ]
    return gather_edits(triples, wire.decode_content)


def _check_str(name: str, value: Any) -> str:
    """A URL would turn anything into a string."""
    return check_text(value, f"the {name}", limits.BODY_BYTES)


_CONTENT = Codec(wire.encode_content, wire.decode_content)
_REQUEST_FORMS = {
    "doc": Codec(check_name),
    "note": Codec(_encode_given_note, _decode_given_note),
    "meta": Codec(None, meta_text),
    "value": _CONTENT,
    "insert": _CONTENT,
    "content": _CONTENT,
    "messages": Codec(None, given_lines),
    "edits": Codec(_encode_edits, _decode_edits),
}
_ANSWER_FORMS = {
    "note": Codec(_encode_note, _decode_note),
    "meta": Codec(json.loads, wire.dumps),
    "value": Codec(None, wire.decode_value),
    "insert": Codec(None, wire.decode_value),
}


def _codec(field: Field, is_request: bool) -> Codec:
    kind, (form, name, *_) = field.type, field.wire
    if found := (_REQUEST_FORMS if is_request else _ANSWER_FORMS).get(form):
        return found
    if form == "time":
        return Codec(encode_time, partial(decode_time, what=name))
    if kind is bytes:
        return Codec(None, wire.decode_value)
    if kind is str and is_request:
        return Codec(partial(_check_str, field.attribute or "item"))
    if is_record(kind):
        return Codec(*record_codec(kind, is_request))
    if (container := get_origin(kind)) in (list, tuple, Sequence):
        inner = _codec(describe(get_args(kind)[0]), is_request)
        make = tuple if container is tuple else list
        decode = _for_items(inner.decode, make) or (tuple if container is tuple else None)
        return Codec(_for_items(inner.encode, list), decode)
    if container in (dict, Mapping):
        return Codec(*map(_for_values, _codec(describe(get_args(kind)[1]), is_request)))
    return Codec()


def _for_items(convert: Any, make: Any) -> Any:
    return convert and (lambda items: make([i if i is None else convert(i) for i in items]))


def _for_values(convert: Any) -> Any:
    return convert and (lambda by: {k: v if v is None else convert(v) for k, v in by.items()})


class Fields:
    """Some values in order, as one JSON object: a call's arguments, or a record's fields."""

    def __init__(self, owner: Any, is_request: bool) -> None:
        self._is_request = is_request
        self._fields = [
            (
                field.wire.name,
                field.wire.form in ("flat", "note"),
                field.is_optional,
                LOCAL_FIELDS.get(field.attribute, field.default),
                *_codec(field, is_request),
            )
            for field in fields_of(owner)
        ]

    def encode(self, values: Any) -> Json:
        encoded: Json = {}
        for (name, is_flat, is_optional, _, encode, _), value in zip(
            self._fields, values, strict=False
        ):
            if encode and not (is_optional and value is None):
                value = encode(value)
            if is_flat:
                encoded |= value
            elif name not in LOCAL_FIELDS and (value is not None or not self._is_request):
                encoded[name] = value
        return encoded

    def decode(self, given: Json) -> list[Any]:
        values = []
        for name, is_flat, _, default, _, decode in self._fields:
            value = given if is_flat else given.get(name)
            if value is None:
                value = None if default is REQUIRED or name in given else default
            elif decode:
                value = decode(value)
            values.append(value)
        return values


def _record_codec(kind: Any, is_request: bool = False) -> Any:
    """The `Codec` of a named tuple or a dataclass."""
    fields, make = Fields(kind, is_request), get_origin(kind) or kind
    if hasattr(make, "_fields"):
        return Codec(fields.encode, lambda given: make(*fields.decode(given)))
    names = [field.attribute for field in fields_of(kind)]
    return Codec(
        lambda record: fields.encode([getattr(record, name) for name in names]),
        lambda given: make(**dict(zip(names, fields.decode(given), strict=True))),
    )


record_codec: Callable[..., Any] = cache(_record_codec)


def encode(record: Any) -> Json:
    """A named tuple or a dataclass, as part of an answer."""
    encoded: Json = record_codec(type(record)).encode(record)
    return encoded


def decode(kind: Any, given: Json) -> Any:
    return record_codec(kind).decode(given)


def encode_operation(op: Operation) -> Json:
    encoded: Json = record_codec(type(op), True).encode(op)
    return {"op": op.wire_name} | encoded


def decode_operation(given: Json) -> Operation:
    """`given` has the right shape, and its `meta` is no longer text."""
    op: Operation = record_codec(OPERATIONS[given["op"]], True).decode(given)
    return op


class CallCodec:
    """The arguments and the result of one route."""

    def __init__(self, route: Route) -> None:
        self.route, self.arguments = route, Fields(route.call, is_request=True)
        self._encode, self._decode = _codec(result_of(route.call), is_request=False)

    def encode_result(self, result: Any) -> Any:
        if self._encode and result is not None:
            result = self._encode(result)
        return {self.route.answer: result} if self.route.answer else result

    def decode_result(self, answer: Any) -> Any:
        result = answer[self.route.answer] if self.route.answer else answer
        return self._decode(result) if self._decode and result is not None else result


def bind(call: Callable[..., Any], arguments: Sequence[Any], named: Json) -> list[Any]:
    """Every argument of a call, in order."""
    rest = fields_of(call)[len(arguments) :]
    values = [*arguments, *(named.pop(field.attribute, field.default) for field in rest)]
    if named or any(value is REQUIRED for value in values):
        raise TypeError(f"those are not the arguments of {call.__name__}")
    return values
