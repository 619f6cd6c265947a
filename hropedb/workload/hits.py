"""A table of hits, each a chunk that a request retrieved, and which of its columns is which.

A column is used only if the others that could play its role agree with it. Where they don't, the
reader stops and names them, since a guess would put the wrong passages into prompts.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from math import inf
from typing import Any, TypeVar

from hropedb.workload import fields
from hropedb.workload.fields import FieldError
from hropedb.workload.numbers import read_numbers
from hropedb.workload.records import Records

T = TypeVar("T")
Column = Sequence[Any]
Group = list[int]
"""The rows of one request."""

# Beside a "query", a bare "id" is likelier to number the rows.
REQUEST_COLUMNS = (*fields.REQUEST_ID[1:], "query", "id", *fields.QUESTION, "traceid")
_PART = re.compile(
    r"(chunk|passage|segment|split|para(graph)?|section|page|span)(index|idx|no|nr|num(ber)?|seq)?"
    r"|(split|para(graph)?|section|page)id|offset|start(char|index|offset)?(idx)?"
)
RANK_COLUMN = re.compile(r"(?!page).*rank(ing)?2?|position2?")
_SCORE = re.compile(r".*(score|similarity)2?|relevance|bm25|cosine")
_DISTANCE = re.compile(r".*distance2?|dist")


class Hits:
    """Holds hits by column. `used` says which columns have been given each role."""

    def __init__(self, records: Records) -> None:
        self.records, self.options = records, records.options
        self.lines: list[int] = []
        self.used: dict[str, tuple[str, ...]] = {}
        self.has_bare_ids = False  # whether some requests listed ids that aren't in this table
        self._columns: dict[str, list[Any]] = {}

    def add(self, line: int, hit: Mapping[str, Any]) -> int:
        """Gives the hit's row. Its fields have plain names."""
        row = len(self.lines)
        self.lines.append(line)
        for name, value in hit.items():
            if value is not None and name and not isinstance(value, dict | list):
                column = self._columns.setdefault(name, [])
                if len(column) < row:
                    column += [None] * (row - len(column))
                column.append(value)
        return row

    def column(self, names: Iterable[str]) -> Column:
        """In each row, the value of the first of these columns that has one."""
        merged: Column = [None] * len(self.lines)
        for number, name in enumerate(self.present(names)):
            column = self._columns[name]
            column += [None] * (len(self.lines) - len(column))
            pairs = zip(merged, column, strict=True)
            merged = [b if a is None else a for a, b in pairs] if number else column
        return merged

    def unused(self) -> list[str]:
        """The columns that have no role."""
        return [n for n in self._columns if not any(n in names for names in self.used.values())]

    def present(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self._columns]

    def convert(self, make: Callable[[int], T], rows: Iterable[int]) -> list[T]:
        """`make` of each row, with any `FieldError` given its line."""
        made = []
        for row in rows:
            try:
                made.append(make(row))
            except FieldError as error:
                raise self.records.source.error(self.lines[row], error) from None
        return made

    def ids(self, role: str, names: Sequence[str]) -> Column:
        """The chosen columns joined, or else the first of `names`. A missing id is None."""
        chosen = self.options.chosen(role)
        columns = [self.column([name]) for name in chosen] if chosen else [self.column(names)]
        self.used[role] = chosen or tuple(names[:1])
        what, first = f"the {role}'s id", columns[0]

        def make(row: int) -> str | None:
            if first[row] is None:
                return None
            if len(columns) == 1:
                return fields.identifier(what, first[row])
            return fields.joined_id(what, [column[row] for column in columns])

        return self.convert(make, range(len(self.lines)))

    def requests(self) -> dict[str, Group]:
        """Groups a table with a row for each hit, in order of first appearance."""
        names = self.present(REQUEST_COLUMNS)
        while len(names) > 1 and self._numbers_rows(*names[:2]):
            del names[0]
        groups: dict[Any, Group] = defaultdict(list)
        for row, id in enumerate(ids := self.ids("request", names)):
            groups[id].append(row)
        if None in groups:
            raise self.records.source.error(self.lines[groups[None][0]], "the query is missing")
        is_ranked_once = len({*zip(ids, self.column(fields.RANK), strict=True)}) == len(ids)
        if not self.options.chosen("request") and not is_ranked_once:
            for other in self.present(n for n in names[1:] if n in fields.QUESTION):
                if not _determines(ids, (q and str(q).strip() for q in self.column([other]))):
                    problem = self._versus("could name the request", names[0], other)
                    raise self.records.ambiguity(problem, "request", _choices(names[0], other))
        return groups

    def _numbers_rows(self, name: str, next_name: str) -> bool:
        """Whether a column is a serial number of the rows, which the next one groups."""
        if len({*self.column([name])} - {None}) < len(self.lines):
            return False
        ranks = {*self.column(fields.RANK)} - {None}
        is_grouped = len({*self.column([next_name])}) < len(self.lines)
        return is_grouped and (len(ranks) > 1 or (name == "id" and not ranks))

    def texts(self) -> Column:
        """The text that each hit carries, if any."""
        prose = (n for n in self.present(fields.ID_OR_TEXT) if self._is_prose(n))
        names = self.present(self.options.names("text", [*fields.TEXT, *prose]))
        if names:
            self.used["text"] = (names[0],)
        titles, bodies = self.column(["title"]), self.column(names)
        return (
            self.convert(
                lambda row: (
                    None if bodies[row] is None else fields.titled(titles[row], bodies[row])
                ),
                range(len(self.lines) if names else 0),
            )
            or bodies
        )

    def _is_prose(self, name: str) -> bool:
        if name == "chunk" and self.has_bare_ids:
            return False
        return fields.is_prose([value for value in self._columns[name][:1000] if value is not None])

    def chunk_ids(self, is_listed: bool, has_text: bool) -> Column:
        """`is_listed` is for hits from a request's own list, whose bare "id" is the chunk's."""
        names = self.present(["id"] * is_listed + [*fields.CHUNK_ID])
        if "docid" in names and "docno" in names:  # PyTerrier's docid is a place in its index
            names.remove("docid")
        prose = [name for name in names if name in fields.ID_OR_TEXT and self._is_prose(name)]
        names = [name for name in names if name not in prose]
        if not names and "id" not in self.used.get("request", ()):
            names = self.present(["id"])
        ids = self.ids("chunk", names or prose)
        if self.options.chosen("chunk") or not names:
            return ids
        first, parts = names[0], [name for name in self._columns if _PART.fullmatch(name)]
        for other in [] if has_text else dict.fromkeys([*names[1:], *parts]):
            values = self.column([other])
            is_finer = first in fields.DOCUMENT_ID and other in fields.PASSAGE_ID
            is_rival = is_finer and not _equal(self.column([first]), values)
            if other != first and (is_rival or not _determines(ids, values)):
                problem = self._versus("could name the chunk", first, other)
                raise self.records.ambiguity(problem, "chunk", _choices(first, other))
        return ids

    def order(self, groups: Iterable[Group], is_listed: bool) -> Callable[[int], Any]:
        """A sort key for a request's rows. A list is in order unless its hits say otherwise."""
        ranks, scores = self.options.chosen("rank"), self.options.chosen("score")
        if ranks is None and scores is None:
            ranks, scores = self._order_columns([*groups], is_listed)
        keys = []
        for role, names in (("rank", ranks), ("score", scores)):
            if names := tuple(self.present(names or ())):
                self.used[role] = names
                keys.append(self._sort_keys(names[0], role))
        combined = [*zip(*keys, strict=True)] if keys else [()] * len(self.lines)
        return combined.__getitem__

    def _order_columns(
        self, groups: list[Group], is_listed: bool
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        usual = self.present([*fields.RANK, *fields.SCORE, *fields.DISTANCE])
        if is_listed and not usual:
            return (), ()
        names = [*usual, *(n for n in self._columns if n not in usual and self._is_numeric(n))]
        ranks = [name for name in names if RANK_COLUMN.fullmatch(name)]
        scores = [name for name in names if _SCORE.fullmatch(name) or _DISTANCE.fullmatch(name)]
        if "relevance" in scores[1:] and all(str(v).isdigit() for v in self._columns["relevance"]):
            scores.remove("relevance")  # a judgment, beside the retriever's score
        rivals = ranks if ranks[:1] == ["rank"] else ranks + scores
        keys = {name: self._sort_keys(name, _role(name)) for name in rivals if len(rivals) > 1}
        for other in rivals[1:]:
            if not all(_agree(keys[rivals[0]], keys[other], group) for group in groups):
                flags = (f"--column {_role(n)}={self.records.spelled(n)}" for n in rivals)
                problem = self._versus("put the chunks in different orders", rivals[0], other)
                raise self.records.error(f"{problem}: give {' or '.join(flags)}")
        if scores and _DISTANCE.fullmatch(scores[0]):
            return tuple((ranks or scores)[:1]), ()
        return tuple(ranks[:1]), tuple(scores[:1])

    def _is_numeric(self, name: str) -> bool:
        first = next(value for value in self._columns[name] if value is not None)
        return bool(re.match(r"\s*[-+−]?[.,]?\d", str(first)))

    def _sort_keys(self, name: str, role: str) -> list[float]:
        column = self.column([name])
        lines = dict(zip(reversed(column), reversed(self.lines), strict=True))
        lines.pop(None, None)
        source, delimiter = self.records.source, self.records.delimiter
        numbers = read_numbers(source, f"the {role}", lines, delimiter, name in fields.RANK)
        sign = 1 if role == "rank" else -1
        return [inf if value is None else sign * numbers[value] for value in column]

    def _versus(self, claim: str, *names: str) -> str:
        return f"the columns {' and '.join(map(self.records.spelled, names))} {claim}"


def _role(name: str) -> str:
    """The lowest rank or distance comes first, and the highest score."""
    return "score" if _SCORE.fullmatch(name) else "rank"


def _choices(first: str, other: str) -> list[tuple[str, ...]]:
    joined = (other, first) if first == "chunkid" else (first, other)
    return [(first,), (other,), joined]


def _determines(keys: Iterable[Hashable], values: Iterable[Hashable]) -> bool:
    """Whether equal keys always come with equal values, where both are given."""
    pairs = {pair for pair in zip(keys, values, strict=True) if None not in pair}
    return len(pairs) == len({key for key, _ in pairs})


def _equal(a: Column, b: Column) -> bool:
    return all(x is None or y is None or str(x) == str(y) for x, y in zip(a, b, strict=True))


def _agree(first: Column, other: Column, group: Group) -> bool:
    pairs = sorted((first[row], other[row]) for row in group if inf not in (first[row], other[row]))
    return all(a[1] <= b[1] for a, b in pairwise(pairs))
