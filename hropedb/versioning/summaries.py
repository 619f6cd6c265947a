"""A row for each document, which gc keeps so that it and stats can skip those that are unchanged.

Commits don't touch these rows. A reader brings them up to date from the log, in memory.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from operator import add, sub
from typing import NamedTuple

from hropedb.storage import changes, paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.changes import Change
from hropedb.storage.records import Document, Record, pack, unpack

NEVER = 2**63 - 1

_STATE = b"summaries"
_DOCUMENTS_PER_PAGE = 250


class Counts(NamedTuple):
    documents: int = 0
    branches: int = 0
    tags: int = 0
    snapshots: int = 0
    logical_bytes: int = 0

    def plus(self, other: "Counts", less: "Counts | None" = None) -> "Counts":
        return Counts(*map(sub, map(add, self, other), less or Counts()))


class Summary(NamedTuple):
    """A document as of a position of the log. `due_us` is when retention next has work there."""

    position: int
    counts: Counts
    due_us: int


class State(NamedTuple):
    """Every document that has not changed since `position` has its row. `totals` is their sum."""

    position: int
    totals: Counts
    earliest_due_us: int
    rules_hash: bytes
    """Of the retention rules that the rows' times go by."""


def load_state(reader: Reader) -> State | None:
    if not (row := reader.value(Space.SETTINGS, _STATE)):
        return None
    position, totals, *rest = unpack(row, "the totals of the summaries")
    return State(position, Counts(*totals), *rest)


def save_state(writer: Writer, state: State | None) -> None:
    writer.set_value(Space.SETTINGS, _STATE, state and pack(state))


def _key(doc: Document) -> bytes:
    return doc.number.to_bytes(6)


def _decode(row: bytes) -> Summary:
    position, counts, due_us = unpack(row, "a document's summary")
    return Summary(position, Counts(*counts), NEVER if due_us is None else due_us)


def load(reader: Reader, docs: list[Document]) -> list[Summary | None]:
    rows = reader.values_of(Space.SUMMARIES, list(map(_key, docs)))
    return [_decode(row) if row else None for row in rows]


def save(writer: Writer, doc: Document, summary: Summary | None) -> None:
    due_us = summary.due_us if summary and summary.due_us < NEVER else None
    writer.set_value(Space.SUMMARIES, _key(doc), summary and pack((*summary[:2], due_us)))


def clear(backend: Backend) -> None:
    def drop(writer: Writer, page: list[tuple[bytes, bytes]]) -> None:
        for key, _ in page:
            writer.set_value(Space.SUMMARIES, key, None)

    backend.write(partial(save_state, state=None))
    for page in paging.values(backend.read, Space.SUMMARIES):
        backend.write(partial(drop, page=page))


def due_times(backend: Backend) -> Iterator[tuple[int, int]]:
    """The number of each document, and its `due_us`."""
    for page in paging.values(backend.read, Space.SUMMARIES):
        yield from ((int.from_bytes(key), _decode(row).due_us) for key, row in page)


def in_pages(changed: Iterable[Change]) -> Iterator[list[Change]]:
    rest = iter(changed)
    while page := list(islice(rest, _DOCUMENTS_PER_PAGE)):
        yield page


def is_current(summary: Summary | None, change: Change) -> bool:
    return summary is not None and change.last_position <= summary.position


def stored_document(reader: Reader, change: Change) -> Document | None:
    """None if it has been dropped, even if another now has its name."""
    doc = reader.document(change.doc.name) if change.doc.name else None
    return doc if doc and doc.number == change.doc.number else None


def count_refs(reader: Reader, doc: Document) -> Counts:
    are_tags = [ref.is_tag for ref in paging.refs(paging.within(reader), doc) if ref.snapshot]
    return Counts(int(doc.kind is not None), are_tags.count(False), are_tags.count(True))


def count_snapshots(records: Iterable[Record]) -> Counts:
    count = size_bytes = 0
    for record in records:
        count, size_bytes = count + 1, size_bytes + record.size_bytes
    return Counts(snapshots=count, logical_bytes=size_bytes)


def records_of(reader: Reader, doc: Document) -> Iterator[Record]:
    for keys in paging.snapshot_keys(paging.within(reader), doc):
        yield from filter(None, (reader.snapshot(doc, key) for key in keys))


def count(reader: Reader, doc: Document, records: Iterable[Record]) -> Summary:
    """From nothing, given all of its records. The result is due at once."""
    position = max(reader.last_position(), reader.last_changes([doc])[0].position)
    return Summary(position, count_refs(reader, doc).plus(count_snapshots(records)), 0)


def add_commits(reader: Reader, doc: Document, old: Summary, change: Change) -> Summary:
    ids = [commit.snapshot for commit in change.commits or () if commit.position > old.position]
    added = count_snapshots(filter(None, (reader.snapshot(doc, snapshot) for snapshot in ids)))
    before = Counts(snapshots=old.counts.snapshots, logical_bytes=old.counts.logical_bytes)
    return Summary(
        change.last_position, count_refs(reader, doc).plus(before).plus(added), old.due_us
    )


def totals(backend: Backend) -> Counts | None:
    """Of the whole store, now. None if there are no rows to start from, or gc is changing them."""

    def difference(reader: Reader, page: list[Change]) -> Counts:
        result = Counts()
        for change, old in zip(page, load(reader, [change.doc for change in page]), strict=True):
            if is_current(old, change):
                continue
            if not (doc := stored_document(reader, change)):
                new = Counts()
            elif old and change.commits is not None:
                new = add_commits(reader, doc, old, change).counts
            else:
                new = count(reader, doc, records_of(reader, doc)).counts
            result = result.plus(new, less=old.counts if old else None)
        return result

    state = backend.read(load_state)
    if not state or not (changed := changes.since(backend, state.position)):
        return None
    result = state.totals
    for page in in_pages(changed.documents.values()):
        result = result.plus(backend.read(partial(difference, page=page)))
    return result if backend.read(load_state) == state else None
