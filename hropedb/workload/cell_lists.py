"""Lists written in the cells of a table: by JSON, Python, NumPy or PostgreSQL, or by hand."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

from hropedb.workload.fields import FieldError, is_prose

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)", re.DOTALL)
_NAME_WORD = re.compile(r"\b[A-Z][a-z]+ ")


def is_list(cell: object) -> bool:
    """Whether it is surely a list, even in a column where a single id is expected."""
    return isinstance(cell, list) or (
        isinstance(cell, str) and cell[:1] + cell[-1:] == "[]" and bool(re.search("[,'\"]", cell))
    )


def separator_of(cells: Iterable[object]) -> str | None:
    """What parts the ids in a column's bare lists, such as `a;b`, or None if nothing does."""
    bare = [c.strip() for c in cells if isinstance(c, str) and not _BRACKETED.fullmatch(c.strip())]
    if is_prose(bare):
        return None
    found = [mark for mark in ";|,\n" if any(mark in cell for cell in bare)]
    has_spaces = not found and any(" " in cell for cell in bare)
    if len(found) > 1 or (has_spaces and any(map(_NAME_WORD.search, bare))):
        raise FieldError('it is unclear what parts the ids in a cell: write lists as ["a", "b"]')
    return " " if has_spaces else next(iter(found), None)


def parse_list(cell: str, separator: str | None) -> Any:
    """The list in a cell, or the map from ids to scores."""
    cell = cell.strip()
    if not _BRACKETED.fullmatch(cell):
        return [item for item in cell.split(separator) if item.strip()] if separator else [cell]
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    inside = cell[1:-1]
    between = _STRING.sub("", inside)
    if "..." in between:
        raise FieldError(f"the list was shortened with ... when it was written: {cell!r:.60}")
    if not between.strip(", \r\n") and cell[0] != "{":  # Python would join NumPy's ['a' 'b']
        return [_literal(string) for string in _STRING.findall(inside)]
    if re.search(r"[\[{(]|'\s*:", inside):
        return _literal(cell)
    if "," not in inside:
        return inside.split()
    return next(csv.reader([" ".join(inside.splitlines())], skipinitialspace=True, escapechar="\\"))


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.replace("\n", "\\n") if text[0] in "'\"" else text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise FieldError(f"this list is neither JSON nor Python: {text!r:.60}") from None
