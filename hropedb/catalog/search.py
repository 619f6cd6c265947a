"""One page of a search, newest first.

Every condition has an index that lists its snapshots in time order. A search walks the one that
looks sparsest, and checks the others row by row.

A range of names has no such order of its own. A few snapshots are simply sorted. A prefix with
many gets postings, on the first search for it, and the catalog keeps them up from then on.
"""

import re
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, exists, literal, select

from hropedb.catalog import tables
from hropedb.catalog.rows import Rows
from hropedb.catalog.tables import authors, documents, postings, prefixes, refs, snapshots
from hropedb.errors import InvalidInputError
from hropedb.storage.paging import end_of_prefix

MAX_SORTED_SNAPSHOTS = 500

_PROBE_DEPTH = 200
_MAX_TERMS_IN_SQL = 16
_END_OF_TIME = 2**63 - 1

Condition: TypeAlias = ColumnElement[bool]
Found: TypeAlias = tuple[list[tuple[str, str]], str | None]


class UnlistedPrefixError(Exception):
    """The search needs `list_prefix` to be called with this argument first."""


def _named(prefix: str) -> Condition:
    return (documents.c.name >= prefix) & (documents.c.name < end_of_prefix(prefix))


def _under(prefix: str) -> Condition:
    return snapshots.c.doc.in_(select(documents.c.number).where(_named(prefix)).correlate(None))


def _is_posted(term: int) -> Condition:
    p, s = postings.alias().c, snapshots.c
    return exists().where(p.term == term, p.time_us == s.time_us, p.tie == s.tie)


def _number_of(connection: Connection, table: Any, name: str) -> int | None:
    number: int | None = connection.scalar(select(table.c.number).where(table.c.name == name))
    return number


def list_prefix(connection: Connection, prefix: str) -> None:
    """Adds postings for every snapshot under a prefix. Needs the catalog's write lock."""
    if _number_of(connection, prefixes, prefix) is None:
        number, s = Rows(connection).next_number(prefixes), snapshots.c
        connection.execute(prefixes.insert().values(number=number, name=prefix))
        rows = select(literal(number, BigInteger), s.time_us, s.tie).where(_under(prefix))
        connection.execute(
            postings.insert().from_select(postings.c.keys(), rows.order_by(s.time_us, s.tie))
        )


class _Index(NamedTuple):
    """One condition: `walk` selects rows of `table` by an index, and `check` without one."""

    table: Any
    walk: Condition
    check: Condition | None


def _by_column(name: str, number: int) -> _Index:
    return _Index(snapshots, snapshots.c[name] == number, snapshots.c[name] + 0 == number)


def _by_term(term: int) -> _Index:
    return _Index(postings, postings.c.term == term, _is_posted(term))


class Search:
    def __init__(
        self,
        doc: str | None,
        prefix: str,
        author: str | None,
        since_us: int | None,
        until_us: int | None,
        meta: str | None,
        cursor: str | None,
        limit: int,
    ) -> None:
        self._doc, self._prefix, self._author, self._limit = doc, prefix, author, limit
        self._terms = tables.split_terms(tables.hash_meta(meta))
        self._since_us = min(max(since_us or 0, 0), _END_OF_TIME)
        self._before = (
            _END_OF_TIME if until_us is None else min(max(until_us, 0), _END_OF_TIME),
            0,
        )
        if cursor is not None:
            if not (parts := re.fullmatch(r"([0-9]{1,19})\.([0-9]{1,9})", cursor)):
                raise InvalidInputError("that cursor is not one of this listing")
            self._before = min(self._before, (int(parts[1]), int(parts[2])))

    def run(self, connection: Connection) -> Found:
        indexes = self._indexes(connection)
        if indexes is None:
            return [], None
        if len(indexes) > 1:
            indexes.sort(key=lambda index: self._density(connection, index))
        s, table = snapshots.c, indexes[0].table if indexes else snapshots
        query = select(documents.c.name, s.digest, s.time_us, s.tie, s.terms).select_from(table)
        if table is postings:
            query = query.join(snapshots, (s.time_us == table.c.time_us) & (s.tie == table.c.tie))
        query = query.join(documents, documents.c.number == s.doc + 0)
        query = query.where(
            exists().where(refs.c.doc == documents.c.number),  # a deleted document has none
            *(index.walk for index in indexes[:1]),
            *(index.check for index in indexes[1:] if index.check is not None),
        )
        if self._prefix:  # concatenation keeps the planner off the index of names
            name = documents.c.name.concat("")
            query = query.where(name >= self._prefix, name < end_of_prefix(self._prefix))
        rows = connection.execute(self._in_order(query, table).limit(self._limit + 1)).all()
        page, rest = rows[: self._limit], set(self._terms[_MAX_TERMS_IN_SQL:])
        found = [
            (row.name, row.digest.hex())
            for row in page
            if not rest or rest.issubset(tables.split_terms(row.terms))
        ]
        return found, f"{page[-1].time_us}.{page[-1].tie}" if len(rows) > len(page) else None

    def _in_order(self, query: Select[Any], table: Any) -> Select[Any]:
        time_us, tie = table.c.time_us, table.c.tie
        return query.where(
            time_us.between(self._since_us, self._before[0]),
            (time_us != self._before[0]) | (tie < self._before[1]),
        ).order_by(time_us.desc(), tie.desc())

    def _density(self, connection: Connection, index: _Index) -> int:
        """How far back in time a fixed number of the index's rows reach. Lower is sparser."""
        query = self._in_order(select(index.table.c.time_us).where(index.walk), index.table)
        return int(connection.scalar(query.offset(_PROBE_DEPTH).limit(1)) or 0)

    def _indexes(self, connection: Connection) -> list[_Index] | None:
        """An index for each condition, or None if nothing can match."""
        indexes = list(map(_by_term, self._terms[:_MAX_TERMS_IN_SQL]))
        doc = self._doc
        if doc is None and self._prefix:
            names = select(documents.c.name).where(_named(self._prefix)).limit(1)
            first = connection.scalar(names.order_by(documents.c.name))
            if first is None:
                return None
            last = connection.scalar(names.order_by(documents.c.name.desc()))
            if first == last:
                doc = first
            else:
                same = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
                shared = first[: sum(1 for _ in same)]
                indexes.append(self._by_prefix(connection, shared))
        for column, table, name in (("doc", documents, doc), ("author", authors, self._author)):
            if name is not None:
                if (number := _number_of(connection, table, name)) is None:
                    return None
                indexes.append(_by_column(column, number))
        return indexes

    def _by_prefix(self, connection: Connection, prefix: str) -> _Index:
        """`prefix` is the longest that names those documents, so that they get one list."""
        if (term := _number_of(connection, prefixes, prefix)) is not None:
            return _by_term(term)._replace(check=None)
        many = select(snapshots.c.doc).join(documents, documents.c.number == snapshots.c.doc)
        if connection.scalar(many.where(_named(prefix)).offset(MAX_SORTED_SNAPSHOTS).limit(1)):
            raise UnlistedPrefixError(prefix)
        return _Index(snapshots, _under(prefix), None)
