"""The tables that retrieval tools write with no header, told by the look of their first rows."""

import re
from collections.abc import Sequence
from itertools import groupby

from hropedb.workload import fields
from hropedb.workload.source import Source
from hropedb.workload.tables import Layout, cells

Rows = Sequence[Sequence[str]]

_SAMPLE_LINES = 100
_WHOLE = re.compile(r"(\d+)(?:[.,]0+)?")
_PASSAGE = re.compile(r" |[.!?]$|[^\0-\x7f]")
_NUMBER = re.compile(r"[-−+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")


def _samples(source: Source, delimiters: str) -> list[tuple[str, Rows]]:
    lines = [line for line in source.peek(_SAMPLE_LINES) if not line.startswith("#")]
    samples = [(each, [_cells(line, each) for line in lines]) for each in delimiters]
    return [(delimiter, rows) for delimiter, rows in samples if rows]


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "\t":  # a quotation mark may be text
        return [cell.strip().strip('"') for cell in line.strip().split("\t")]
    return cells(line, delimiter)


def numbered_layout(source: Source) -> Layout | None:
    """Names the columns 1, 2 and so on, for the user to choose among."""
    for delimiter, rows in _samples(source, "\t;, "):
        if len(rows[0]) > 1:
            return Layout("table", delimiter, [str(n + 1) for n in range(len(rows[0]))])
    return None


def run_layout(source: Source) -> Layout | None:
    """A TREC run, or a ranking as MS MARCO or ColBERT has it."""
    for delimiter, (first, *_) in _samples(source, " \t;,"):
        if len(first) == 6 and _WHOLE.fullmatch(first[3]) and _NUMBER.fullmatch(first[4]):
            names = ("qid", "", "docno", "rank", "score", "tag")
            return Layout("TREC run", delimiter, names, optional=1)
    for delimiter, rows in _samples(source, "\t;, "):
        first = rows[0]
        rows = [row for row in rows if len(row) == len(first)]
        if len(first) == 4 and all(row[1] in ("0", "Q0") for row in rows):
            cause = "these are TREC relevance judgments (qrels), and no run"
            advice = "to plan them, give --column request=1 --column chunk=3 --column score=4"
            raise source.error(1, f"{cause}; {advice}")
        if len(first) == 4 and _is_rank(rows, 2) and _NUMBER.fullmatch(first[3]):
            return Layout("ColBERT ranking", delimiter, ("qid", "pid", "rank", "score"))
        if len(first) == 4 and _is_rank(rows, 3) and _NUMBER.fullmatch(first[2]):
            return Layout("ranking", delimiter, ("qid", "pid", "score", "rank"))
        if len(first) == 4 and delimiter == "\t" and _are_passages(rows, 3) and first[1].isdigit():
            return Layout("MS MARCO candidates", delimiter, ("qid", "pid", "query", "text"))
        if len(first) == 3 and _NUMBER.fullmatch(first[2]):
            is_digits = all(row[2].isdigit() for row in rows)
            if _is_rank(rows, 2) if is_digits else _counts_up(rows, 2):
                return Layout("MS MARCO run", delimiter, ("qid", "pid", "rank"))
            if not is_digits:
                return Layout("ranking", delimiter, ("qid", "pid", "score"))
    return None


def collection_layout(source: Source) -> Layout | None:
    """A collection of passages or documents as MS MARCO or ColBERT has it."""
    for delimiter, rows in _samples(source, "\t;,"):
        width = len(rows[0])
        rows = [row for row in rows if len(row) == width]
        if fields.plain("".join(rows[0][:1])) in ("id", *fields.CHUNK_ID):
            return None  # a header, though not one that suffices
        if width == 2 and _are_passages(rows, 1):
            return Layout("MS MARCO collection", delimiter, ("id", "text"))
        if width == 3 and delimiter == "\t" and not all(row[2].isdigit() for row in rows):
            second, third = (sum(len(row[column]) for row in rows) for column in (1, 2))
            if second > third and _are_passages(rows, 1):
                return Layout("ColBERT collection", delimiter, ("id", "text", "title"))
            if third > second and _are_passages(rows, 2):
                return Layout("collection", delimiter, ("id", "title", "text"))
        if width == 4 and delimiter == "\t" and rows[0][1].startswith(("http://", "https://")):
            return Layout("MS MARCO documents", delimiter, ("id", "url", "title", "text"))
    return None


def _are_passages(rows: Rows, column: int) -> bool:
    return 2 * sum(bool(_PASSAGE.search(row[column])) for row in rows) >= len(rows)


def _wholes(rows: Rows, column: int) -> list[int]:
    found = [_WHOLE.fullmatch(row[column][:18]) for row in rows]
    return [int(each[1]) for each in found if each] if all(found) else []


def _is_rank(rows: Rows, column: int) -> bool:
    return min(_wholes(rows, column), default=2) < 2


def _counts_up(rows: Rows, column: int) -> bool:
    """Whether each request's values go 1.0, 2.0 and so on, as a data frame writes ranks."""
    requests = (_wholes([*hits], column) for _, hits in groupby(rows, lambda row: row[0]))
    return all(r[:1] in ([0], [1]) and r == [*range(r[0], r[0] + len(r))] for r in requests)
