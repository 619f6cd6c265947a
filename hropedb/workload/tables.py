"""The rows of a CSV or TSV file, each with its line."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from hropedb.limits import BODY_BYTES
from hropedb.workload.fields import plain
from hropedb.workload.options import Quoting
from hropedb.workload.source import Source

_LINES_BEFORE_HEADER = 20
_FORMATS = {"\t": "TSV", " ": "table"}
_RULE = re.compile(r"[\s:|=+-]*")


class Layout(NamedTuple):
    """A table's format, its delimiter, and its columns' names, of which any may be empty."""

    format: str
    delimiter: str
    names: Sequence[str]
    optional: int = 0  # how many of the last columns a row may lack


def cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def find_header(source: Source, suffices: Callable[[Collection[str]], bool]) -> Layout | None:
    """Moves past the first line whose plain column names suffice, below any title lines."""
    for line, delimiter, names in _possible_headers(source.peek(_LINES_BEFORE_HEADER)):
        if suffices([plain(name) for name in names]):
            while next(source) != line:
                pass
            return Layout(_FORMATS.get(delimiter, "CSV"), delimiter, names)
    return None


def _possible_headers(lines: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """The likeliest first, since the words of a title or a passage may be those of a header."""
    for line in lines:
        for delimiter in "\t" if "\t" in line.strip() else ",;|":
            if len(names := cells(line, delimiter)) > 1:
                yield line, delimiter, names
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        is_plain = "\t" not in line.strip() and "{" not in line
        if is_plain and 1 < len(line.split()) == len((following or line).split()):
            yield line, " ", line.split()
    if not any("\t" in line for line in lines):  # one column
        yield lines[0], "\t", cells(lines[0], "\t")


def rows(
    source: Source, layout: Layout, quoting: Quoting | None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Skips empty rows, comments and repeats of the header. An empty cell is left out."""
    csv.field_size_limit(max(csv.field_size_limit(), BODY_BYTES.most))
    names = [plain(name) for name in layout.names]
    needed = max(column for column, name in enumerate(names) if name) + 1 - layout.optional

    def fits(row: Sequence[str]) -> bool:
        return len(row) >= needed and not any(cell.strip() for cell in row[len(names) :])

    if quoting is None and layout.delimiter == "\t":
        start = source.line
        quoting = _tsv_quoting(source, fits)
        source.rewind(start)
    reader = _reader(source, layout.delimiter, quoting or "csv")
    repeated = [column for column, name in enumerate(names) if name and names.index(name) < column]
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
        if not fits(row):
            if row[0].startswith("#"):
                continue
            raise source.error(line, f"expected {needed} columns, and found {len(row)}")
        record = {name: cell for name, cell in zip(names, row, strict=False) if cell.strip()}
        for column in repeated:  # the first keeps the name, and a different value is a rival
            name, first = names[column], row[names.index(names[column])]
            record[name] = first
            if row[column] != first:
                record[f"{name}2"] = row[column]
        yield line, record


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    return len(row[0]) < 40 and plain(row[0]) == names[0] and list(map(plain, row)) == names


def _reader(lines: Iterable[str], delimiter: str, quoting: Quoting) -> Iterator[list[str]]:
    if delimiter == " ":
        return map(str.split, lines)
    if quoting == "none":
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _tsv_quoting(source: Source, fits: Callable[[Sequence[str]], bool]) -> Quoting:
    """Reads up to the first row that only plain TSV, or only quoted TSV, can account for."""
    has_bare_quote, doubtful, has_like_ids = False, 0, True
    for text in source:
        if '"' not in text:
            continue
        line, spanned = source.line, [text]
        try:
            row = next(_reader(_recorded(spanned, source), "\t", "csv"))
        except csv.Error:
            return "none"
        unquoted = [each.rstrip("\r\n").split("\t") for each in spanned if each.strip()]
        if not all(map(fits, unquoted)):
            return "csv"
        if not fits(row):
            return "none"
        if len(spanned) > 1:
            doubtful = doubtful or line
            ids = [each[0] for each in unquoted]
            has_like_ids &= len(set(ids)) == len(ids) and len({_shape(id) for id in ids}) == 1
        elif any(cell.lstrip().startswith('"') and '""' in cell[1:-1] for cell in unquoted[0]):
            return "csv"
        else:
            has_bare_quote |= any('"' in cell and cell.lstrip()[0] != '"' for cell in unquoted[0])
    if doubtful and not has_bare_quote and not has_like_ids:
        cause = "this quotation mark may be text, or open a cell of several lines"
        raise source.error(doubtful, f"{cause}: give --quoting none or --quoting csv")
    return "none" if doubtful or has_bare_quote else "csv"


def _recorded(lines: list[str], more: Iterator[str]) -> Iterator[str]:
    yield lines[0]
    for line in more:
        lines.append(line)
        yield line


def _shape(id: str) -> str:
    return re.sub(r"\d+", "0", id)
