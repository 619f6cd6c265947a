"""Attributes: a JSON object that belongs to a document, and not to any of its snapshots.

Each change is logged as a move of a ref that no user can name, so it shows in the feed and counts
as the document's last change. An index leads from a key and its value to the documents with them.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from hropedb import limits
from hropedb.protocol.checks import check_line, object_text
from hropedb.protocol.operations import Caller
from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.json_terms import json_terms
from hropedb.storage.records import Document, Note, Ref, next_time, now_us, pack, unpack
from hropedb.versioning import authorship
from hropedb.versioning.document_rows import Table

REF = "/attrs"
FORMAT = 2
"""Release 1's purge would leave attributes behind, so a store with any shuts it out."""


class Attributes(NamedTuple):
    """`times_us` says when each key was last set or removed, so that a sync can take the later."""

    text: str = "{}"
    terms: Iterable[bytes] = ()
    times_us: dict[str, int] = {}  # noqa: RUF012 (it is never changed)

    def as_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(self.text)
        return values


_NONE = Attributes()


def load_many(reader: Reader, docs: list[Document]) -> list[Attributes]:
    keys = [Table.ATTRIBUTES.key(doc.number) for doc in docs]
    rows = reader.values_of(Space.DOCUMENT_ROWS, keys)
    return [Attributes(*unpack(row, "a document's attributes")) if row else _NONE for row in rows]


def load(reader: Reader, doc: Document) -> Attributes:
    return load_many(reader, [doc])[0]


def update(
    writer: Writer,
    doc: Document,
    changes: dict[str, Any],
    note: Note,
    caller: Caller | None,
    times_us: dict[str, int] | None = None,
) -> None:
    """Sets each key of `changes`, or removes it if its value is None. A sync gives `times_us`."""
    old = load(writer, doc)
    values, times = old.as_dict() | changes, dict(old.times_us)
    for key in changes:
        check_line(key, "the attribute's name")
        times[key] = times_us[key] if times_us else max(now_us(), times.get(key, 0) + 1)
    values = {key: value for key, value in values.items() if value is not None}
    limits.ATTRS_PER_DOCUMENT.check(len(values))
    text = object_text(values, "the attributes")
    removed = sorted(times.keys() - values.keys(), key=times.__getitem__, reverse=True)
    for key in removed[limits.ATTRS_PER_DOCUMENT.most :]:
        del times[key]
    if not changes or (old is _NONE and not values):
        return
    writer.require_format(FORMAT)
    _replace(writer, doc, old, Attributes(text, json_terms(text), times))
    ref = Ref(REF, None, False, next_time(writer.ref(doc, REF)))
    writer.move_ref(doc, ref, "attrs", note)
    authorship.record_move(writer, doc, ref, caller)


def clear(writer: Writer, doc: Document) -> None:
    """Forgets them, and logs nothing."""
    if (old := load(writer, doc)) is not _NONE:
        _replace(writer, doc, old, _NONE)


def _replace(writer: Writer, doc: Document, old: Attributes, new: Attributes) -> None:
    Table.ATTRIBUTES.set(writer, doc.number, b"", None if new is _NONE else pack(new))
    for term in set(old.terms).symmetric_difference(new.terms):
        name = doc.name.encode() if term in new.terms else None
        writer.set_value(Space.ATTRIBUTE_INDEX, term + doc.number.to_bytes(5), name)


def holders(reader: Reader, term: bytes, after: bytes, limit: int) -> list[tuple[bytes, str]]:
    """The names of documents that have a term, each with the key to go on `after`."""
    rows = reader.values(Space.ATTRIBUTE_INDEX, after or term, limit)
    return [(key, name.decode()) for key, name in rows if key.startswith(term)]
