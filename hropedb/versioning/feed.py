"""The change log as its readers see it: moves, changes of attributes, and purges.

A purge deletes a document's moves, and logs only a nameless "prune" entry. The name is kept in a
row beside it, until gc expires the entry or `compact` blanks the row.
"""

from functools import partial

from hropedb.errors import ConflictError, NotFoundError
from hropedb.protocol.checks import check_position
from hropedb.protocol.service import Changes, Page
from hropedb.storage import log, paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import Document, Move, now_us
from hropedb.versioning import authorship, labels
from hropedb.versioning.document_rows import time_key

_LAST_EXPIRED_PURGE = b"last expired purge"


def _purge_key(doc_number: int, time_us: int) -> bytes:
    return time_key(time_us) + doc_number.to_bytes(5)


def log_purge(writer: Writer, doc: Document) -> None:
    writer.log_prune(doc, time_us := now_us())
    writer.set_value(Space.PURGED_NAMES, _purge_key(doc.number, time_us), doc.name.encode())


def purged_names(reader: Reader, entries: list[Move]) -> dict[Move, str]:
    """The entries that are purges, each with its document's name, or "" if that was blanked."""
    nameless = [entry for entry in entries if entry.doc is None]
    keys = [_purge_key(entry.doc_number, entry.time_us) for entry in nameless]
    rows = zip(nameless, reader.values_of(Space.PURGED_NAMES, keys), strict=True)
    return {entry: name.decode() for entry, name in rows if name is not None}


def read_changes(reader: Reader, prefix: str, after: int, limit: int, with_attrs: bool) -> Changes:
    if log.is_lost(reader, after):
        raise ConflictError(
            f"this store's log does not have the position {after}: a failover or a restore from "
            "a backup has lost writes that the reader has seen. Read the documents afresh, and "
            "follow the log from its end"
        )
    entries = reader.changes(after, limit)
    purged, events = purged_names(reader, entries), []
    for entry in entries:
        if name := purged.get(entry):
            events.append(entry._replace(doc=name, ref="main", action="delete", is_purge=True))
        elif entry.ref and (with_attrs or entry.action != "attrs"):
            events.append(entry)
    wanted = [event for event in events if (event.doc or "").startswith(prefix)]
    moves = [m._replace(ref="") if m.action == "attrs" else m for m in _described(reader, wanted)]
    has_expired = after < int(reader.value(Space.SETTINGS, _LAST_EXPIRED_PURGE) or 0)
    missed_purge = after > 0 and (has_expired or "" in purged.values())
    return Changes(moves, entries[-1].position if entries else after, missed_purge)


def moves_of(reader: Reader, doc: Document, ref: str, cursor: str | None, limit: int) -> Page[Move]:
    """Newest first. The cursor is a position, or in a label's history a time."""
    if labels.is_label(reader, doc, reader.ref(doc, ref)):
        before_us = None if cursor is None else check_position(cursor, 19)
        found = labels.as_moves(reader, doc, ref, before_us, limit)
        return Page(found, str(found[-1].time_us) if len(found) == limit else None)
    found = reader.moves(doc, ref, None if cursor is None else check_position(cursor), limit)
    if not found and cursor is None:
        raise NotFoundError(f"{doc.name!r} has no branch or tag {ref!r}")
    return Page(_described(reader, found), str(found[-1].position) if len(found) == limit else None)


def _described(reader: Reader, moves: list[Move]) -> list[Move]:
    """The moves with what the log itself does not hold: their tokens, and which are of labels."""
    numbers = list({move.doc_number for move in moves if move.is_tag})
    names = dict(zip(numbers, labels.names_of(reader, numbers), strict=True))
    return [
        move._replace(is_label=True) if move.is_tag and move.ref in names[move.doc_number] else move
        for move in authorship.with_tokens(reader, moves)
    ]


def expire_purges(writer: Writer, entries: list[Move]) -> None:
    """Takes "prune" entries, in order, that gc is about to drop."""
    for entry in purged_names(writer, entries):
        writer.set_value(Space.PURGED_NAMES, _purge_key(entry.doc_number, entry.time_us), None)
        writer.set_value(Space.SETTINGS, _LAST_EXPIRED_PURGE, b"%d" % entry.position)


def blank_purged_names(backend: Backend) -> None:
    """For `compact`, after which no file may hold a purged document's name."""

    def blank(writer: Writer, keys: list[bytes]) -> None:
        for key in keys:
            writer.set_value(Space.PURGED_NAMES, key, b"")

    for page in paging.values(backend.read, Space.PURGED_NAMES):
        if keys := [key for key, name in page if name]:
            backend.write(partial(blank, keys=keys))
