"""The rows of a CSV or TSV file, each with its line."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from hropedb.limits import BODY_BYTES
from hropedb.workload.fields import plain
from hropedb.workload.source import Source

Rows = Iterator[tuple[int, dict[str, str]]]

DELIMITERS = "\t,;| "
_LINES_BEFORE_HEADER = 20
_RULE = re.compile(r"[\s:|=+-]*")


def cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        return [
            c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:
        return []


def rows_under_header(source: Source, suffices: Callable[[Collection[str]], bool]) -> Rows | None:
    """Finds the first line whose plain column names suffice, below any title lines."""
    for line in source.peek(_LINES_BEFORE_HEADER):
        for delimiter in DELIMITERS:
            names = [plain(cell) for cell in cells(line, delimiter)]
            if suffices(names):
                while next(source) != line:
                    pass
                return rows(source, delimiter, names)
    return None


def rows(source: Source, delimiter: str, names: Sequence[str]) -> Rows:
    """Skips empty rows, comments and repeats of the header. An empty cell is left out."""
    csv.field_size_limit(max(csv.field_size_limit(), BODY_BYTES.most))
    reader: Iterator[list[str]] = (
        map(str.split, source)
        if delimiter == " "
        else csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    )
    needed = max(column for column, name in enumerate(names) if name) + 1
    while True:
        line = source.line + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise source.error(line, f"malformed quoting: {error}") from None
        if _RULE.fullmatch("".join(row)) or _is_header(row, names):
            continue
        if len(row) < needed or any(cell.strip() for cell in row[len(names) :]):
            if row[0].startswith("#"):
                continue
            raise source.error(line, f"expected {needed} columns, and found {len(row)}")
        yield line, {name: cell for name, cell in zip(names, row, strict=False) if cell.strip()}


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    return plain(row[0]) == names[0] and list(map(plain, row)) == names
