"""Which documents have changed since a position of the log, so that gc and stats skip the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from hropedb.storage import log, paging, pins
from hropedb.storage.backend import Backend, Reader
from hropedb.storage.records import Document, Record

_MAX_ENTRIES = 300_000


class Commit(NamedTuple):
    position: int
    snapshot: str
    time_us: int


@dataclass(slots=True)
class Change:
    """`doc.name` is empty once the document has been dropped."""

    doc: Document
    last_position: int = 0
    commits: list[Commit] | None = field(default_factory=list)
    """None if anything happened but commits. Only a commit adds just the snapshot that it names."""


class Changes(NamedTuple):
    """All of them up to `position`, by the number of the document."""

    position: int
    documents: dict[int, Change]
    has_drops: bool


def current_position(backend: Backend) -> int:
    backend.settle_log()
    return backend.read(lambda reader: reader.last_position())


def since(backend: Backend, position: int) -> Changes | None:
    """None if the log no longer tells, or if so much has changed that it is not worth asking."""
    end, found, has_drops, count = current_position(backend), dict[int, Change](), False, 0
    for page in paging.changes(backend.read, position):
        if (count := count + len(page)) > _MAX_ENTRIES:
            return None
        for move in page:
            doc = Document(move.doc_number, move.doc or "", None)
            change = found.setdefault(doc.number, Change(doc))
            change.last_position, has_drops = move.position, has_drops or not move.ref
            if move.action == "commit" and move.snapshot and change.commits is not None:
                change.commits.append(Commit(move.position, move.snapshot, move.time_us))
            else:
                change.commits = None

    def finish(reader: Reader) -> Changes | None:
        # A sync adds snapshots before it logs anything, but it pins their documents first.
        names = sorted({name for pin in pins.all_pins(reader) for name in pin.docs})
        for doc in reader.documents_named(names) if names else ():
            found[doc.number] = Change(doc, 2**63, None)
        return Changes(end, found, has_drops) if log.is_whole_since(reader, position) else None

    return backend.read(finish)


def new_records(backend: Backend, changes: Changes) -> Iterator[list[Record]]:
    """In pages, every snapshot that those changes may have added, among others."""

    def fetch(reader: Reader, page: list[tuple[Document, str]]) -> list[Record]:
        return list(filter(None, (reader.snapshot(*wanted) for wanted in page)))

    changed = changes.documents.values()
    commits = ((c.doc, commit.snapshot) for c in changed for commit in c.commits or ())
    while page := list(islice(commits, paging.PAGE_SIZE)):
        yield backend.read(partial(fetch, page=page))
    yield from all_records(backend, (c.doc for c in changed if c.commits is None))


def all_records(backend: Backend, docs: Iterable[Document]) -> Iterator[list[Record]]:
    """Every snapshot of those documents. A page may hold many documents, or part of one."""

    def fetch(reader: Reader, docs: list[Document], after: str) -> tuple[list[Record], int, str]:
        records: list[Record] = []
        for index, doc in enumerate(docs):
            keys = reader.snapshot_keys(doc, "", after, room := paging.PAGE_SIZE - len(records))
            records += filter(None, (reader.snapshot(doc, key) for key in keys))
            if len(keys) == room:
                return records, index, keys[-1]
            after = ""
        return records, len(docs), ""

    rest = iter(docs)
    while some := list(islice(rest, paging.PAGE_SIZE)):
        after = ""
        while some:
            records, done, after = backend.read(partial(fetch, docs=some, after=after))
            yield records
            some = some[done:]
