"""Validates snapshot records from another store, by the rules that a local commit keeps."""

import json

from hropedb import limits
from hropedb.errors import HropeError, InvalidInputError
from hropedb.protocol.checks import check_count, check_name, make_note
from hropedb.rope.calls import FINGERPRINT_SIZE
from hropedb.storage.records import Note, Record, now_us


def refusal(record: Record, fault: str) -> InvalidInputError:
    return InvalidInputError(f"snapshot {record.id[:12]} of {record.doc!r} is refused: {fault}")


def parse_record(doc: str, body: bytes) -> Record:
    check_name(doc)
    try:
        record = Record.from_body(doc, body, "")
        is_canonical = record.body() == body
    except (HropeError, AttributeError, IndexError, TypeError, ValueError):
        is_canonical = False
    if not is_canonical:
        raise InvalidInputError(f"a snapshot of {doc!r} is refused: its record is malformed")
    try:
        _check(record)
    except InvalidInputError as error:
        raise refusal(record, str(error)) from None
    return record


def _check(record: Record) -> None:
    check_count(record.length, "its length")
    limits.DOCUMENT_BYTES.check(check_count(record.size_bytes, "its size"))
    ahead_us = check_count(record.time_us, "its time") - now_us()
    limits.CLOCK_SKEW_SECONDS.check(ahead_us // 1_000_000)
    ids = (record.fingerprint, *record.parents)
    if any(len(digits) != 2 * FINGERPRINT_SIZE for digits in ids):
        raise InvalidInputError("it has a malformed id")
    if len(record.parents) > 2 or len(set(record.parents)) < len(record.parents):
        raise InvalidInputError("it has too many parents")
    check_note(record.note)


def check_note(note: Note) -> None:
    author, message, meta = note
    try:
        parsed = None if meta is None else json.loads(meta)
    except (TypeError, ValueError, RecursionError):
        raise InvalidInputError("the meta is not JSON") from None
    if make_note(author, message, parsed) != note:
        raise InvalidInputError("the meta is not a JSON object in compact form")


def check_parent(record: Record, parent: Record) -> None:
    if parent.time_us >= record.time_us:
        raise refusal(record, "it is not later than its parent")
    if parent.kind != record.kind:
        raise refusal(record, f"it is {record.kind}, and its parent is {parent.kind}")
