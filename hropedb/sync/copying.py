"""Copies ranges of history from one peer to another, parents before children."""

from collections.abc import Callable, Iterator
from functools import partial

from hropedb.errors import CorruptionError, NotFoundError
from hropedb.storage.records import Record, pack, unpack
from hropedb.storage.scratch import Scratch
from hropedb.sync.batching import RecipeBatcher
from hropedb.sync.compare import Comparison, expand_through
from hropedb.sync.peer import (
    Copy,
    HistoryRange,
    Peer,
    Piece,
    RecipePart,
    RecipeRequest,
    SnapshotName,
)
from hropedb.sync.sender import RECIPE_BYTES
from hropedb.sync.target_contents import TargetContents
from hropedb.versioning.received import check_parent, parse_record


class TransferStats:
    """What the target has stored. Progress counts snapshots' whole size, however little is sent."""

    def __init__(self, changed: Callable[[int, int], object]) -> None:
        self._changed = changed
        self.snapshots = self.sent_bytes = self.reused_bytes = 0
        self._done_bytes = self._total_bytes = 0

    def expect(self, size_bytes: int) -> None:
        self._total_bytes = self._done_bytes + size_bytes
        self.advance(0)

    def advance(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        self._changed(self._done_bytes, self._total_bytes)

    def landed(self, parts: list[RecipePart]) -> None:
        pieces = [piece for part in parts for piece in part.pieces]
        sent = sum([len(piece) for piece in pieces if isinstance(piece, bytes)])
        reused = sum([piece.size_bytes for piece in pieces if isinstance(piece, Copy)])
        self.snapshots += sum([part.snapshot is not None for part in parts])
        self.sent_bytes += sent
        self.reused_bytes += reused
        self.advance(sent + reused)


class SnapshotCopier:
    def __init__(
        self,
        source: Peer,
        target: Peer,
        contents: TargetContents,
        stats: TransferStats,
        neighbours: dict[str, SnapshotName],
    ) -> None:
        """`neighbours` has, by document, a snapshot in both stores, to stand in for a parent."""
        self._source, self._target = source, target
        self._contents, self._stats, self._neighbours = contents, stats, neighbours
        self._batcher = RecipeBatcher(target, stats.landed)
        self._previous: SnapshotName | None = None
        self._absent: set[SnapshotName] = set()
        self._added_to: set[str] = set()
        self.backfilled: set[str] = set()

    def copy(self, ranges: list[HistoryRange]) -> None:
        with Scratch() as pages:
            count = size_bytes = 0
            for count, records in enumerate(self._list(ranges[::-1]), 1):
                pages.put(b"%d" % count, pack([(r.doc, r.body()) for r in reversed(records)]))
                size_bytes += sum([record.size_bytes for record in records])
                self._stats.expect(size_bytes)
            for number in range(count, 0, -1):
                page = unpack(pages.get(b"%d" % number) or b"", "a temporary file")
                self._copy_page([Record.from_body(doc, body, "") for doc, body in page])

    def _list(self, ranges: list[HistoryRange]) -> Iterator[list[Record]]:
        """Each snapshot must be a head or a parent of one before it, which proves its id."""
        children: dict[SnapshotName, Record | None] = {
            SnapshotName(missing.doc, snapshot): None
            for missing in ranges
            for snapshot in missing.wanted
        }
        while ranges:
            entries, ranges = self._source.history(ranges)
            records = [parse_record(*entry) for entry in entries]
            for record in records:
                if (origin := _origin(record)) not in children:
                    raise CorruptionError(f"a snapshot of {record.doc!r} does not have its id")
                if child := children.pop(origin):
                    check_parent(child, record)
                children.update(dict.fromkeys(_parents(record), record))
            yield records

    def _copy_page(self, records: list[Record]) -> None:
        named = list(
            {origin for record in records for origin in (_origin(record), *_parents(record))}
        )
        self._absent = {o for o, has in zip(named, self._target.has(named), strict=True) if not has}
        missing = [record for record in records if _origin(record) in self._absent]
        self._stats.advance(sum(r.size_bytes for r in records if _origin(r) not in self._absent))
        for record in records:
            if _origin(record) in self._absent:
                self._added_to.add(record.doc)
            elif record.doc in self._added_to:
                self.backfilled.add(record.doc)
        unknown = [r for r in missing if not r.parents and not self._contents.equal_to(r)]
        self._contents.list_more_heads(sum(record.size_bytes for record in unknown))
        plans = list(self._plan(missing))
        recipes = self._recipes([plan for plan in plans if isinstance(plan, RecipeRequest)])
        for record, plan in zip(missing, plans, strict=True):
            pieces = next(recipes) if isinstance(plan, RecipeRequest) else plan
            if pieces is None:
                self._copy_large(record)
            else:
                self._batcher.add(_part(record, 0, pieces))
            self._absent.remove(_origin(record))
        self._batcher.flush()

    def _plan(self, records: list[Record]) -> Iterator[RecipeRequest | list[Piece] | None]:
        """For each, its recipe, or how to ask the source for one, or None if that is no use."""
        absent = set(self._absent)
        for record in records:
            origin = _origin(record)
            bases = [parent for parent in _parents(record) if parent not in absent]
            if equal := self._contents.equal_to(record):
                yield [Copy(equal, 0, record.size_bytes)]
            elif bases or record.size_bytes <= RECIPE_BYTES:
                guesses = self._neighbours.get(record.doc), self._previous
                yield RecipeRequest(origin, bases or [guess for guess in guesses if guess])
            else:
                yield None
            absent.remove(origin)
            self._previous = origin if record.size_bytes <= RECIPE_BYTES else self._previous
            root = bytes.fromhex(record.fingerprint)
            self._contents.note(origin, record.kind, root, record.size_bytes)

    def _recipes(self, requests: list[RecipeRequest]) -> Iterator[list[Piece] | None]:
        while requests:
            recipes = self._source.recipes(requests)
            if not recipes:
                raise CorruptionError(f"the source gave no content for {requests[0].origin.doc!r}")
            yield from recipes
            requests = requests[len(recipes) :]

    def _copy_large(self, record: Record) -> None:
        """Compares the source's tree with the target's own, and goes on from any draft."""
        self._batcher.flush()
        origin, contents = _origin(record), self._contents
        roots = self._source.roots([origin])
        if not roots:
            raise NotFoundError(f"{record.doc!r} was purged while it was being sent")
        expand = expand_through(self._source), expand_through(self._target)
        comparison = Comparison(*expand, contents.seen)
        olds = self._target.roots(_parents(record)) if record.parents else []
        if not olds:
            olds = self._target.roots(contents.similar_to(record, self._absent))
            comparison.mark_as_guesses(olds)
        start = self._target.drafted(record.doc, bytes.fromhex(record.fingerprint))
        self._stats.advance(start)
        description = comparison.describe(roots[0], olds, start)
        read = partial(self._source.read, origin)
        self._batcher.add_long(_part(record, start, []), description, read)


def _origin(record: Record) -> SnapshotName:
    return SnapshotName(record.doc, record.id)


def _parents(record: Record) -> list[SnapshotName]:
    return [SnapshotName(record.doc, parent) for parent in record.parents]


def _part(record: Record, start_bytes: int, pieces: list[Piece]) -> RecipePart:
    root = bytes.fromhex(record.fingerprint)
    return RecipePart(record.doc, record.kind, root, start_bytes, pieces, record.id, record.body())
