"""A store's side of syncing attributes and labels. What arrives is checked like any write."""

import json
from typing import Any

from hropedb import limits
from hropedb.errors import AccessError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_count, check_line, check_ref_name
from hropedb.protocol.operations import Caller
from hropedb.storage.backend import Reader, Writer
from hropedb.storage.records import NO_NOTE, now_us
from hropedb.sync.labels import MOVED_ON_BOTH_SIDES
from hropedb.sync.peer import BATCH_BYTES, BATCH_PIECES, Attrs, Label, Metadata
from hropedb.versioning import attributes, labels, protected_labels
from hropedb.versioning.labels import LabelMove
from hropedb.versioning.received import check_note

PROTECTED = "is a protected label in the target"


def read_metadata(reader: Reader, names: list[str]) -> Metadata:
    """Of as many of the documents as fit in one answer."""
    docs = reader.documents_named(names)
    rows = attributes.load_many(reader, docs), labels.names_of(reader, [d.number for d in docs])
    all_attrs, all_labels, size_bytes = list[Attrs](), list[Label](), 0
    for doc, attrs, label_names in zip(docs, *rows, strict=True):
        if size_bytes > BATCH_BYTES or len(all_labels) > BATCH_PIECES:
            return Metadata(all_attrs, all_labels, names.index(doc.name))
        if doc.kind and attrs.times_us:
            all_attrs.append(Attrs(doc.name, attrs.text, json.dumps(attrs.times_us)))
            size_bytes += sum(len(text.encode()) for text in all_attrs[-1])
        for name in label_names:
            [move] = labels.history(reader, doc, name, None, 1)
            all_labels.append(Label(doc.name, name, move.snapshot, move.time_us))
            size_bytes += len(doc.name.encode()) + len(name.encode())
    return Metadata(all_attrs, all_labels, len(names))


def _check_time(time_us: Any) -> int:
    limits.CLOCK_SKEW_SECONDS.check((check_count(time_us, "a time") - now_us()) // 1_000_000)
    return int(time_us)


def merge_attrs(writer: Writer, given: Attrs, caller: Caller | None) -> None:
    """Takes each key that was set or removed later there than here."""
    try:
        values, times_us = dict(json.loads(given.values)), dict(json.loads(given.times_us))
    except (ValueError, TypeError, RecursionError):
        raise InvalidInputError(f"the attributes of {given.doc!r} arrived malformed") from None
    if (doc := writer.document(given.doc)) and doc.kind:
        known_us = attributes.load(writer, doc).times_us
        later = [key for key, at in times_us.items() if _check_time(at) > known_us.get(key, 0)]
        if later:
            changes = {key: values.get(key) for key in later}
            attributes.update(writer, doc, changes, NO_NOTE, caller, times_us)


def extend_label(
    writer: Writer,
    doc_name: str,
    name: str,
    last_us: int | None,
    moves: list[LabelMove],
    caller: Caller | None,
) -> str | None:
    """Adds moves to a label whose last one was at `last_us`. Returns why not, if it can't."""
    if (doc := writer.document(doc_name)) is None:
        raise NotFoundError(f"{doc_name!r} was purged while it arrived")
    try:
        protected_labels.require_right(writer, caller, doc_name, check_ref_name(name))
    except AccessError:
        return PROTECTED
    ref = writer.ref(doc, name)
    if ref and ref.snapshot and not labels.is_label(writer, doc, ref):
        return "is a label in the source and not in the target"
    known = labels.history(writer, doc, name, None, 1)
    if (known[0].time_us if known else None) != last_us:
        return MOVED_ON_BOTH_SIDES
    for move in moves:
        check_note(move.note)
        check_line(move.token or "", "a token's id")
        if _check_time(move.time_us) <= (last_us or 0):
            raise InvalidInputError(f"the moves of {name!r} of {doc_name!r} are out of order")
        if writer.snapshot(doc, move.snapshot) is None:
            raise NotFoundError(f"{doc_name!r} has no snapshot {move.snapshot}")
        last_us = move.time_us
    if moves:
        own = [move._replace(token=caller.token) for move in moves] if caller else moves
        labels.record_moves(writer, doc, name, own, caller)
    return None
