"""Listing documents by their attributes, in the order of their names or of their last changes.

There are three ways to the answer: through the log, through the range of names, and through the
index of attributes. Which is shortest depends on the data, so they take turns, a batch each, and
the first to finish wins. A listing thus costs a few times what the best of them does, and no commit
has to maintain an index of last changes.
"""

import heapq
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import cycle
from operator import attrgetter
from typing import Any, TypeAlias, get_args

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_line, check_position
from hropedb.protocol.service import DocEntry, Order, Page
from hropedb.storage import log
from hropedb.storage.backend import Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.json_terms import json_terms
from hropedb.storage.records import Document, LastChange
from hropedb.versioning import attributes
from hropedb.versioning.scope import Scope

_FIRST_BATCH, _LARGEST_BATCH = 8, 1000
_LOG_ENTRIES_PER_DOCUMENT = 4  # cost about as much to read
_CURSOR_MARK = "/"  # which begins no document's name

_Plan: TypeAlias = Generator[None, None, list[Document]]
"""Yields after each batch, and returns the documents of the page."""

FirstPages: TypeAlias = BoundedCache[object, tuple[int, list[str]]]
"""The names on the first page of each recent listing, and where the log ended then."""


def _batch_sizes(size: int = _FIRST_BATCH) -> Iterator[int]:
    while True:
        yield size
        size = min(2 * size, _LARGEST_BATCH)


def _first_to_finish(plans: list[_Plan]) -> list[Document]:
    try:
        for plan in cycle(plans):
            next(plan)
    except StopIteration as end:
        page: list[Document] = end.value
    return page


class Listing:
    """One page of one listing, in one transaction."""

    def __init__(
        self, reader: Reader, scope: Scope, where: str | None, deleted: bool, limit: int
    ) -> None:
        self._reader, self._scope, self._deleted, self._limit = reader, scope, deleted, limit
        self._query = scope, where, deleted, limit
        conditions = json.loads(where or "{}")
        self._absent = {key for key, value in conditions.items() if value is None}
        present = {key: value for key, value in conditions.items() if value is not None}
        self._terms = set(json_terms(json.dumps(present)))
        self._last_changes: dict[Document, LastChange] = {}

    def page(self, order: Order, cursor: str | None, first_pages: FirstPages) -> Page[DocEntry]:
        if order not in get_args(Order):
            raise InvalidInputError(f"order is 'name', 'updated' or '-updated', not {order!r}")
        after = check_line(cursor or "", "the cursor")
        docs = self._by_name(after) if order == "name" else self._by_time(order, after, first_pages)
        entries = [
            DocEntry(
                doc.name,
                doc.kind,
                change.time_us,
                attrs.text,
                doc.name if order == "name" else f"{_CURSOR_MARK}{change.position}",
            )
            for doc, change, attrs in zip(
                docs, self._changes_of(docs), attributes.load_many(self._reader, docs), strict=True
            )
        ]
        return Page(entries, entries[-1].cursor if len(entries) == self._limit else None)

    def _by_name(self, after: str) -> list[Document]:
        def later(docs: list[Document]) -> Iterable[tuple[Any, Document]]:
            return ((doc.name, doc) for doc in docs if doc.name > after)

        indexed = [self._sorted(self._holders(term), later) for term in self._terms]
        return _first_to_finish([self._in_order(self._range(after, self._limit)), *indexed])

    def _by_time(self, order: Order, cursor: str, first_pages: FirstPages) -> list[Document]:
        sign, start = -1 if order == "-updated" else 1, self._position(cursor) if cursor else None

        def later(docs: list[Document]) -> Iterable[tuple[Any, Document]]:
            keys = [sign * change.position for change in self._changes_of(docs)]
            pairs = zip(keys, docs, strict=True)
            return (pair for pair in pairs if start is None or pair[0] > sign * start)

        sources = self._range("", _FIRST_BATCH), *map(self._holders, self._terms)
        sorting = [self._sorted(source, later) for source in sources]
        if sign > 0 or start is not None:
            logged = self._log_forwards(start or 0) if sign > 0 else self._log_backwards(start)
            return _first_to_finish([self._in_order(self._last_only(logged)), *sorting])
        end = self._reader.last_position()
        newest = self._newest(first_pages.get(self._query))
        docs = _first_to_finish([self._in_order(newest), *sorting])
        first_pages.put(self._query, (end, [doc.name for doc in docs]))
        return docs

    def _position(self, cursor: str) -> int:
        if cursor.startswith(_CURSOR_MARK):
            return check_position(cursor.removeprefix(_CURSOR_MARK))
        if not (self._scope.covers(cursor) and (doc := self._reader.document(cursor))):
            raise InvalidInputError(f"there is no document {cursor!r} in the listing to go on from")
        return self._changes_of([doc])[0].position

    def _changes_of(self, docs: list[Document]) -> list[LastChange]:
        if new := [doc for doc in docs if doc not in self._last_changes]:
            self._last_changes.update(zip(new, self._reader.last_changes(new), strict=True))
        return [self._last_changes[doc] for doc in docs]

    def _matching(self, docs: list[Document]) -> list[Document]:
        docs = [doc for doc in docs if (doc.kind or self._deleted) and self._scope.covers(doc.name)]
        if self._terms or self._absent:
            docs = [
                doc
                for doc, attrs in zip(docs, attributes.load_many(self._reader, docs), strict=True)
                if self._terms.issubset(attrs.terms)
                and not (self._absent and self._absent & attrs.as_dict().keys())
            ]
        # A document that a sync is still filling looks deleted, but has never had a ref.
        hidden = [doc for doc in docs if not doc.kind]
        pairs = zip(hidden, self._changes_of(hidden), strict=True)
        arriving = {doc for doc, change in pairs if not change.position}
        return [doc for doc in docs if doc not in arriving]

    def _in_order(self, batches: Iterable[list[Document]]) -> _Plan:
        """For documents that come in the order wanted."""
        found: dict[Document, None] = {}
        for batch in batches:
            found |= dict.fromkeys(self._matching(batch))
            if len(found) >= self._limit:
                break
            yield
        return list(found)[: self._limit]

    def _sorted(
        self,
        batches: Iterable[list[Document]],
        with_keys: Callable[[list[Document]], Iterable[tuple[Any, Document]]],
    ) -> _Plan:
        best: list[tuple[Any, Document]] = []
        for batch in batches:
            best = heapq.nsmallest(self._limit, [*best, *with_keys(self._matching(batch))])
            yield
        return [doc for _, doc in best]

    def _range(self, after: str, first_size: int) -> Iterator[list[Document]]:
        for size in _batch_sizes(first_size):
            yield (docs := self._scope.documents(self._reader, after, size))
            if len(docs) < size:
                return
            after = docs[-1].name

    def _holders(self, term: bytes) -> Iterator[list[Document]]:
        after = b""
        for size in _batch_sizes():
            rows = attributes.holders(self._reader, term, after, size)
            yield self._reader.documents_named([n for _, n in rows if self._scope.covers(n)])
            if len(rows) < size:
                return
            after = rows[-1][0]

    def _log_backwards(
        self, before: int | None, down_to: int = 0
    ) -> Iterator[list[tuple[int, Document]]]:
        for size in _batch_sizes(max(_FIRST_BATCH, self._limit * 2 // 3)):
            count = size * _LOG_ENTRIES_PER_DOCUMENT
            changed, before = self._reader.changed_before(before, count)
            yield changed
            if before <= down_to + 1:
                return

    def _log_forwards(self, after: int) -> Iterator[list[tuple[int, Document]]]:
        for size in _batch_sizes(self._limit):
            if not (entries := self._reader.changes(after, size * _LOG_ENTRIES_PER_DOCUMENT)):
                return
            last = {move.doc: move.position for move in entries if move.doc and move.ref}
            last = {name: position for name, position in last.items() if self._scope.covers(name)}
            docs = self._reader.documents_named(list(last))
            yield sorted((last[doc.name], doc) for doc in docs)
            after = entries[-1].position

    def _last_only(self, batches: Iterable[list[tuple[int, Document]]]) -> Iterator[list[Document]]:
        """Each document where the log has its last change, and nowhere else."""
        for batch in batches:
            covered = [pair for pair in batch if self._scope.covers(pair[1].name)]
            changes = map(attrgetter("position"), self._changes_of([doc for _, doc in covered]))
            yield [doc for (at, doc), last in zip(covered, changes, strict=True) if at == last]

    def _newest(self, earlier: tuple[int, list[str]] | None) -> Iterator[list[Document]]:
        """The log backwards. The `earlier` first page stands in for all that it was found among."""
        is_usable = earlier and log.is_whole_since(self._reader, earlier[0])
        known_to, names = earlier if earlier and is_usable else (0, [])
        for batch in self._log_backwards(None, known_to):
            yield [doc for _, doc in batch]
        if known_to:
            docs = self._reader.documents_named(names)
            changes = self._changes_of(docs)
            yield [doc for _, doc in sorted(zip(changes, docs, strict=True), reverse=True)]
            if len(names) == self._limit:  # there may be more, and one of these may have gone
                yield from self._last_only(self._log_backwards(known_to + 1))
