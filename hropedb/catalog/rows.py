"""Changes to the catalog's rows, inside one write transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    Dialect,
    TableClause,
    bindparam,
    exists,
    func,
    select,
    tuple_,
)

from hropedb import forking
from hropedb.catalog import tables
from hropedb.catalog.tables import authors, documents, postings, prefixes, refs, snapshots
from hropedb.storage.paging import PAGE_SIZE
from hropedb.storage.records import Move, Record, Ref

_LATEST_US = 2**62
_MAX_WAITING_POSTINGS = 20_000
_NEWEST_US = select(func.max(snapshots.c.time_us))


class SnapshotRow(NamedTuple):
    """A snapshot, and the number of its document."""

    doc: int
    record: Record
    time_us: int
    digest: bytes

    @staticmethod
    def of(doc: int, record: Record) -> "SnapshotRow":
        """Clamps the time to SQL's integers, since another machine's clock may have set it."""
        return SnapshotRow(
            doc, record, min(max(record.time_us, 0), _LATEST_US), tables.digest(record.id)
        )


def _pages(items: Iterable[Any]) -> Iterator[list[Any]]:
    listed = list(items)
    return (listed[start : start + PAGE_SIZE] for start in range(0, len(listed), PAGE_SIZE))


@lru_cache
def _insertion(table: TableClause, dialect: Dialect) -> str:
    return str(table.insert().compile(dialect=dialect))


@lru_cache
def _deletion(table: TableClause, key_columns: int, dialect: Dialect) -> str:
    conditions = (c == bindparam(c.name) for c in list(table.c)[:key_columns])
    return str(table.delete().where(*conditions).compile(dialect=dialect))


class Rows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _insert(self, table: TableClause, rows: list[tuple[Any, ...]]) -> None:
        """Hands the rows straight to the driver, which is three times as fast."""
        if rows:
            self._connection.exec_driver_sql(_insertion(table, self._connection.dialect), rows)

    def _delete(self, table: TableClause, keys: list[tuple[Any, ...]]) -> None:
        """Each key gives the table's first columns."""
        if keys:
            statement = _deletion(table, len(keys[0]), self._connection.dialect)
            self._connection.exec_driver_sql(statement, keys)

    def _select_in(self, table: TableClause, key: str, values: Iterable[Any], *wanted: str) -> Any:
        for page in _pages(values):
            query = select(*(table.c[name] for name in wanted)).where(table.c[key].in_(page))
            yield from self._connection.execute(query).all()

    def clear(self) -> None:
        for table in tables.CONTENTS:
            self._connection.execute(table.delete())

    def add_documents(self, names: Mapping[int, str]) -> None:
        known = {number for (number,) in self._select_in(documents, "number", names, "number")}
        self._insert(documents, [item for item in names.items() if item[0] not in known])

    def move_refs(self, moves: Iterable[Move]) -> None:
        last = {(move.doc_number, move.ref): move for move in moves}.values()
        self.set_refs((m.doc_number, Ref(m.ref, m.snapshot, m.is_tag, m.time_us)) for m in last)

    def set_refs(self, changes: Iterable[tuple[int, Ref]]) -> None:
        last = {(doc, ref.name): ref for doc, ref in changes}
        self._delete(refs, list(last))
        self._insert(
            refs,
            [(*key, r.is_tag, tables.digest(r.snapshot)) for key, r in last.items() if r.snapshot],
        )

    @forking.lazy
    def _prefixes(self) -> tuple[dict[str, int], set[int]]:
        listed = {name: number for number, name in self._connection.execute(select(prefixes))}
        return listed, set(map(len, listed))

    def _prefix_terms(self, doc: str) -> list[int]:
        listed, lengths = self._prefixes
        return [listed[doc[:n]] for n in lengths if n <= len(doc) and doc[:n] in listed]

    def next_number(self, table: TableClause) -> int:
        return int(self._connection.scalar(select(func.max(table.c.number))) or 0) + 1

    def _author_numbers(self, names: set[str]) -> dict[str | None, int]:
        numbers = {name: n for n, name in self._select_in(authors, "name", names, "number", "name")}
        if unknown := sorted(names - numbers.keys()):
            added = list(enumerate(unknown, self.next_number(authors)))
            self._insert(authors, added)
            numbers.update((name, number) for number, name in added)
        return numbers

    def missing(self, entries: Collection[SnapshotRow]) -> list[tuple[SnapshotRow, int]]:
        """The snapshots that the catalog lacks, oldest first, each with an unused `tie`."""
        newest_us = self._connection.scalar(_NEWEST_US) if entries else None
        times = {e.time_us for e in entries if newest_us is not None and e.time_us <= newest_us}
        known, free = set(), defaultdict[int, int](int)
        for time_us, tie, *identity in self._select_in(
            snapshots, "time_us", times, "time_us", "tie", "doc", "digest"
        ):
            known.add(tuple(identity))
            free[time_us] = max(free[time_us], tie + 1)
        placed = []
        for entry in sorted(entries, key=attrgetter("time_us", "digest")):
            if (entry.doc, entry.digest) not in known:
                placed.append((entry, free[entry.time_us]))
                free[entry.time_us] += 1
        return placed

    def add_snapshots(
        self, placed: list[tuple[SnapshotRow, int]], parents: Mapping[tuple[int, str], SnapshotRow]
    ) -> None:
        """`placed` comes from `missing`. A parent that `parents` omits has been pruned."""
        names = {entry.record.note.author for entry, _ in placed}
        author_numbers = self._author_numbers({name for name in names if name is not None})
        hash_meta = cache(tables.hash_meta)

        @cache
        def terms_of(meta: bytes, doc: str) -> set[int]:
            return {*tables.split_terms(meta), *self._prefix_terms(doc)}

        rows, terms = [], list[tuple[int, int, int]]()
        for entry, tie in placed:
            record, time_us = entry.record, entry.time_us
            links: list[int | bytes | None] = [None] * 4
            for i, parent_id in enumerate(record.parents[:2]):
                if parent := parents.get((entry.doc, parent_id)):
                    links[2 * i] = time_us - parent.time_us
                    links[2 * i + 1] = parent.digest[: tables.MARK_BYTES]
            meta, author = hash_meta(record.note.meta), author_numbers.get(record.note.author)
            rows.append((time_us, tie, entry.doc, entry.digest, author, meta or None, *links))
            for term in terms_of(meta, record.doc):
                terms.append((term, time_us, tie))
            if len(terms) > _MAX_WAITING_POSTINGS:
                self._insert(postings, sorted(terms))
                terms.clear()
        self._insert(snapshots, rows)
        self._insert(postings, sorted(terms))

    def snapshots_of(self, doc: int) -> Iterator[Sequence[Any]]:
        """A document's snapshot rows, in pages. The caller may remove them as it goes."""
        s, after = snapshots.c, (-1, 0)
        query = select(s.time_us, s.tie, s.digest, s.author, s.terms).where(s.doc == doc)
        query = query.order_by(s.time_us, s.tie).limit(PAGE_SIZE)
        while page := self._connection.execute(query.where(tuple_(s.time_us, s.tie) > after)).all():
            yield page
            if len(page) < PAGE_SIZE:
                return
            after = (page[-1].time_us, page[-1].tie)

    def remove_snapshots(self, doc: int, rows: Sequence[Any]) -> None:
        """Takes rows of `snapshots_of`, and leaves no author or prefix that only they had."""
        if not rows:
            return
        name = self._connection.scalar(select(documents.c.name).where(documents.c.number == doc))
        shared = self._prefix_terms(name or "")
        terms = list[tuple[int, int, int]]()
        for row in rows:
            terms += [(t, row.time_us, row.tie) for t in (*tables.split_terms(row.terms), *shared)]
            if len(terms) > _MAX_WAITING_POSTINGS or row is rows[-1]:
                self._delete(postings, terms)
                terms.clear()
        self._delete(snapshots, [(row.time_us, row.tie) for row in rows])
        for table, numbers, user in (
            (authors, {row.author for row in rows} - {None}, snapshots.c.author),
            (prefixes, set(shared), postings.c.term),
        ):
            if numbers:
                unused = ~exists().where(user == table.c.number)
                self._connection.execute(table.delete().where(table.c.number.in_(numbers), unused))
        if shared:
            del self._prefixes

    def remove_document(self, doc: int) -> None:
        for page in self.snapshots_of(doc):
            self.remove_snapshots(doc, page)
        self._delete(refs, [(doc,)])
        self._delete(documents, [(doc,)])
