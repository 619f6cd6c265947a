"""Bringing the catalog up to the store, a step at a time, through the `Reader` interface alone.

Each step is one SQL transaction that also records the progress, so any process can take the next.
A rebuild notes where the log ends, scans the documents, and then follows the log from that point.
Steps are idempotent, so it does no harm that the scan also sees later writes.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, select

from hropedb.catalog import tables
from hropedb.catalog.rows import Rows, SnapshotRow
from hropedb.errors import CorruptionError
from hropedb.storage import failover, log, paging
from hropedb.storage.backend import Backend, Reader
from hropedb.storage.paging import PAGE_SIZE
from hropedb.storage.records import Document, Move, Ref, pack
from hropedb.storage.scratch import Scratch

_PAGES_PER_STEP = 20
_SAVE_PROGRESS = tables.progress.update()


class Progress(NamedTuple):
    """How far the catalog has followed the log.

    `mark` is a hash of the log's entry at `position`. During a rebuild, `scanned_to` is the last
    document scanned.
    """

    store: bytes | None
    position: int
    mark: bytes | None
    scanned_to: str | None

    @staticmethod
    def load(connection: Connection, lock: bool = False) -> "Progress":
        query = select(tables.progress)
        return Progress(*connection.execute(query.with_for_update() if lock else query).one())

    def reaches(self, position: int) -> bool:
        return self.scanned_to is None and self.position >= position

    def follows_from(self, reader: Reader) -> bool:
        """Whether the store's log continues this progress. A restored backup's does not."""
        return (
            self.store == log.identity(reader)
            and log.floor(reader) <= self.position <= reader.last_position()
            and not failover.was_skipped(reader, self.position)
            and _mark_at(reader, self.position) in (None, self.mark)
        )


def _mark(move: Move) -> bytes:
    return sha256(pack((move.doc_number, move.snapshot, move.time_us))).digest()[:8]


def _mark_at(reader: Reader, position: int) -> bytes | None:
    found = reader.changes(position - 1, 1) if position else []
    return _mark(found[0]) if found and found[0].position == position else None


def _start(reader: Reader) -> Progress:
    position = reader.last_position()
    return Progress(log.identity(reader), position, _mark_at(reader, position), "")


_Found = dict[tuple[int, str], SnapshotRow]


def _read(reader: Reader, wanted: Iterable[tuple[Document, str]], depth: int = 1) -> _Found:
    """Reads snapshots, and their first parents to that depth. Skips damaged ones."""
    found: _Found = {}
    for doc, key in wanted:
        with suppress(CorruptionError):
            for _ in range(depth):
                if (doc.number, key) in found or not (record := reader.snapshot(doc, key)):
                    break
                found[doc.number, record.id] = SnapshotRow.of(doc.number, record)
                if not record.parents:
                    break
                key = record.parents[0]
    return found


class Follower:
    def __init__(self, backend: Backend, connection: Connection) -> None:
        self._backend, self._read, self._connection = backend, backend.read, connection
        self._rows = Rows(connection)

    def step(self, target: int) -> bool:
        """Returns whether the catalog has reached that position of the log."""
        progress = before = Progress.load(self._connection, lock=True)
        is_there = False
        for _ in range(_PAGES_PER_STEP):
            if not self._read(progress.follows_from):
                self._rows.clear()
                self._rows = Rows(self._connection)
                self._backend.settle_log()
                progress = self._read(_start)
            if is_there := progress.reaches(target):
                break
            progress = (
                self._follow(progress) if progress.scanned_to is None else self._scan(progress)
            )
        if progress != before:
            self._connection.execute(_SAVE_PROGRESS, progress._asdict())
        return is_there

    def _follow(self, progress: Progress) -> Progress:
        def read(reader: Reader) -> tuple[list[Move], int] | None:
            if log.floor(reader) > progress.position:
                return None
            last = reader.last_position()
            return reader.changes(progress.position, PAGE_SIZE), last

        if (seen := self._read(read)) is None:
            return progress
        entries, last = seen
        if not entries:
            return progress._replace(position=last, mark=None)
        names = {move.doc_number: move.doc for move in entries if move.doc}
        docs = {number: Document(number, name, None) for number, name in names.items()}
        moves = [move for move in entries if move.action != "prune" and move.doc]
        self._rows.add_documents(names)
        self._rows.move_refs(moves)
        self._add([(docs[m.doc_number], m.snapshot) for m in reversed(moves) if m.snapshot])
        for number in {move.doc_number for move in entries if move.action == "prune"}:
            if number in docs:
                self._resync(docs[number])
            else:
                self._rows.remove_document(number)
        return progress._replace(position=entries[-1].position, mark=_mark(entries[-1]))

    def _scan(self, progress: Progress) -> Progress:
        """Takes documents until it has a page of their rows. A large one is taken whole."""

        def read(reader: Reader) -> list[tuple[Document, list[Ref], list[str]]]:
            found, size = [], 0
            for doc in reader.documents("", progress.scanned_to or "", PAGE_SIZE // 4):
                keys = reader.snapshot_keys(doc, "", "", PAGE_SIZE)
                found.append((doc, refs := reader.refs(doc, "", PAGE_SIZE), keys))
                if (size := size + len(refs) + len(keys)) >= PAGE_SIZE:
                    break
            return found

        if not (found := self._read(read)):
            return progress._replace(scanned_to=None)
        self._rows.add_documents({doc.number: doc.name for doc, _, _ in found})
        self._rows.set_refs((doc.number, ref) for doc, refs, _ in found for ref in refs)
        self._add([(doc, key) for doc, _, keys in found for key in keys])
        last, refs, keys = found[-1]
        if len(refs) == PAGE_SIZE:
            for page in paging.pages(
                self._read, lambda r, at: r.refs(last, at, PAGE_SIZE), "", lambda ref: ref.name
            ):
                self._rows.set_refs((last.number, ref) for ref in page)
        if len(keys) == PAGE_SIZE:
            self._resync(last)
        return progress._replace(scanned_to=last.name)

    def _resync(self, doc: Document) -> None:
        with Scratch() as stored:
            for keys in paging.snapshot_keys(self._read, doc):
                for key in keys:
                    stored.put(tables.digest(key))
            for page in self._rows.snapshots_of(doc.number):
                self._rows.remove_snapshots(doc.number, [r for r in page if r.digest not in stored])
                for row in page:
                    stored.put(row.digest, b"seen")
            for keys in paging.snapshot_keys(self._read, doc):
                self._add([(doc, key) for key in keys if not stored.get(tables.digest(key))])

    def _add(self, wanted: Collection[tuple[Document, str]]) -> None:
        """Adds snapshots, and the ancestors that came without a move of their own."""
        docs = {doc.number: doc for doc, _ in wanted}
        found, reach = self._read(partial(_read, wanted=wanted)) if wanted else {}, 1
        while placed := self._rows.missing(found.values()):
            named = {(entry.doc, parent) for entry, _ in placed for parent in entry.record.parents}
            beyond = [(docs[number], key) for number, key in named - found.keys()]
            # The longer a gap has proved to be, the further back each round looks.
            depth = max(1, reach // max(1, len(beyond)))
            older = self._read(partial(_read, wanted=beyond, depth=depth)) if beyond else {}
            self._rows.add_snapshots(placed, found | older)
            found, reach = older, min(4 * reach, PAGE_SIZE)
