"""The records of a file in any format: JSON, a delimited table, or Parquet."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError
from hropedb.workload import tables
from hropedb.workload.fields import (
    CHUNK_ID,
    LISTS,
    QUESTION,
    REQUEST_ID,
    TEXT,
    TOKENS,
    FieldError,
    by_plain_name,
    identifier,
    plain,
)
from hropedb.workload.headerless import numbered_layout
from hropedb.workload.json_records import Record, json_records
from hropedb.workload.options import ReadOptions
from hropedb.workload.parquet import is_parquet, parquet_rows
from hropedb.workload.source import Source
from hropedb.workload.tables import Layout

_VECTOR = re.compile(r"emb(edding)?s?|vectors?|values")
_KEY_COLUMNS = (*REQUEST_ID, *QUESTION, *TEXT, *TOKENS)


class Shape(NamedTuple):
    """How to know one sort of record. The first two are as for `json_records`."""

    is_record: Callable[[Any], bool]
    holds_records: Callable[[str | None, Any], bool]
    is_header: Callable[[Collection[str]], bool]
    headerless: Callable[[Source], Layout | None]
    expected: str


class Records:
    """Iterates over a file's records. `delimiter` is empty unless they are rows of text."""

    def __init__(self, source: Source, shape: Shape, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.format, self.delimiter = "JSON", ""
        self._spellings: dict[str, str] = {}
        self._records = self._read(shape)

    def __iter__(self) -> Iterator[Record]:
        """Leaves out those that `where` excludes. Raises at the end for an option of no effect."""
        where = {plain(name): value for name, value in self.options.where.items()}
        kept = 0
        for record in self._records:
            if not where or self._matches(record, where):
                kept += 1
                yield record
        for name in self.options.named:
            if plain(name) not in self._spellings and self._spellings:
                known = get_close_matches(name, self._spellings.values(), n=20, cutoff=0)
                raise self.error(f"there is no column {name!r}, only {', '.join(known):.400}")
        if where and not kept:
            raise self.error("no record has the values given with --where")

    def named(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record by plain names. It remembers how the file spells them."""
        if self.delimiter and not record.keys() - self._spellings.keys():
            return record
        named = by_plain_name(record)
        if not named.keys() <= self._spellings.keys():
            self._note(record)
        return named

    @property
    def columns(self) -> Collection[str]:
        """The plain names seen so far: for a table, all of them."""
        return self._spellings.keys()

    def spelled(self, name: str) -> str:
        return self._spellings.get(name, name)

    def respell(self, name: str, like: str) -> None:
        """Has messages call a list's members by the name of the list."""
        self._spellings.setdefault(name, self.spelled(like))

    def error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(f"{self.source.name}: {cause}")

    def ambiguity(self, problem: str, role: str, choices: Iterable[Iterable[str]]) -> Exception:
        flags = (f"--column {role}={'+'.join(map(self.spelled, names))}" for names in choices)
        return self.error(f"{problem}: give {' or '.join(flags)}")

    def _note(self, names: Iterable[str]) -> None:
        for name in map(str, names):
            self._spellings.setdefault(plain(name), name)

    def _matches(self, record: Record, where: dict[str, str]) -> bool:
        named = self.named(record.value) if isinstance(record.value, dict) else {}
        try:
            return all(identifier(name, named.get(name)) == where[name] for name in where)
        except FieldError:
            return False

    def _read(self, shape: Shape) -> Iterator[Record]:
        source = self.source
        if source.is_json:
            if source.head.decode(source.encoding, "ignore").strip("\ufeff \t\r\n") == "[]":
                return iter(())
            return _unframed(json_records(source, shape.is_record, shape.holds_records))
        if is_parquet(source):
            self.format = "Parquet"
            names, rows = parquet_rows(source, lambda name: not _VECTOR.fullmatch(plain(name)))
            self._note(names)
            return (Record(number, None, row) for number, row in enumerate(rows, 1))
        if not source.peek(1):
            return iter(())
        layout = self._layout(shape)
        self.format, self.delimiter = layout.format, layout.delimiter
        self._note(filter(None, layout.names))
        cells = tables.rows(source, layout, self.options.quoting)
        return (Record(line, None, row) for line, row in cells)

    def _layout(self, shape: Shape) -> Layout:
        source, named = self.source, {plain(name) for name in self.options.named}
        layout = tables.find_header(source, lambda n: named <= {*n} and shape.is_header(n))
        if layout is None and named and all(map(str.isdigit, named)):
            layout = numbered_layout(source)
        if layout is None and named:
            layout = tables.find_header(source, lambda names: not named.isdisjoint(names))
        layout = layout or tables.find_header(source, shape.is_header) or shape.headerless(source)
        if layout:
            return layout
        found = f"{source.peek(1)[0].strip()!r:.100}"
        advice = "name the columns, or number them from 1, with --column"
        raise source.error(1, f"expected {shape.expected}, and found {found}; {advice}")


def frame_rows(value: Any) -> list[dict[str, Any]] | None:
    """The rows of a data frame that was saved as JSON by columns, or None if this is not one."""
    if not isinstance(value, dict) or len(value) < 2:
        return None
    if value.keys() - {"index"} == {"columns", "data"}:
        names, rows = value["columns"], value["data"]
        if all(isinstance(each, list) for each in (names, rows)) and all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    columns = [*value.values()]
    if not all(isinstance(c, list | dict) and len(c) == len(columns[0]) for c in columns):
        return None
    if all(isinstance(c, dict) and c.keys() == getattr(columns[0], "keys", set)() for c in columns):
        columns = [[column[key] for key in columns[0]] for column in columns]
    if not all(isinstance(column, list) for column in columns) or not _has_key_column(value):
        return None
    return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]


def _has_key_column(frame: dict[str, Any]) -> bool:
    """As against a map from ids, in which one may happen to be the name of a column."""
    names = {plain(name) for name in frame}
    known = names.intersection((*_KEY_COLUMNS, *CHUNK_ID, *LISTS))
    return len(known) > 1 and not known.isdisjoint(_KEY_COLUMNS) and len(names) < 100


def _unframed(records: Iterator[Record]) -> Iterator[Record]:
    for record in records:
        if (rows := frame_rows(record.value)) is None:
            yield record
            yield from records
            return
        yield from (Record(record.line, None, row) for row in rows)
