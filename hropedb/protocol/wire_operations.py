"""Operations as JSON objects: `op` names one, and the other keys are its fields and its note."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from hropedb.protocol import operations as ops
from hropedb.protocol.checks import make_note
from hropedb.protocol.wire import Json, decode_content, encode_content, without_none
from hropedb.rope.content import Edits, gather_edits

OPERATIONS: dict[str, type[ops.Operation]] = {
    "write": ops.Write,
    "append": ops.Append,
    "edit": ops.Patch,
    "replace": ops.Replace,
    "merge": ops.Merge,
    "fork": ops.Fork,
    "reset": ops.Reset,
    "remove": ops.DeleteRef,
    "restore": ops.Restore,
    "delete": ops.DeleteDocument,
    "check": ops.Check,
}
WHOLE_CONTENT = ("content", "resolved")
"""The fields that may be attachments."""

_CONTENT = (*WHOLE_CONTENT, "old", "new")
_NAMES = {operation: name for name, operation in OPERATIONS.items()}
_FIELDS = {
    operation: [field.name for field in fields(operation) if field.name != "note"]
    for operation in _NAMES
}


def encode_operation(op: ops.Operation, attach: Callable[[Any], Json | None]) -> Json:
    """`attach` gives the stand-in for content that is to follow the JSON, and else None.

    `meta` goes as text, so that it may nest as deep here as anywhere.
    """
    encoded = {"op": _NAMES[type(op)], **op.note._asdict()}
    for name in _FIELDS[type(op)]:
        value = getattr(op, name)
        if isinstance(value, Edits):
            inserts = map(encode_content, value.inserts)
            value = list(zip(value.offsets, value.deletes, inserts, strict=True))
        elif name in _CONTENT:
            value = (name in WHOLE_CONTENT and attach(value)) or encode_content(value)
        encoded[name] = value
    return without_none(encoded)


def decode_operation(given: Json) -> ops.Operation:
    """`given` has the right shape, and its `meta` is no longer text. Attachments are left."""
    operation = OPERATIONS[given["op"]]
    values = {"branch": "main"} | {n: given[n] for n in _FIELDS[operation] if n in given}
    for name, value in values.items():
        if name == "edits":
            values[name] = _decode_edits(value)
        elif name in _CONTENT and value is not None and not is_attachment(value):
            values[name] = decode_content(value)
    note = make_note(given.get("author"), given.get("message"), given.get("meta"))
    return operation(note=note, **values)


def is_attachment(content: object) -> bool:
    return isinstance(content, dict) and "attached" in content


def _decode_edits(edits: Any) -> Any:
    triples = [
        (edit["offset"], edit.get("delete", 0), edit.get("insert", ""))
        if isinstance(edit, dict)
        else edit
        for edit in edits
    ]
    return gather_edits(triples, decode_content)
