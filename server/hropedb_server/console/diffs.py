"""A unified diff as rows of a table, with the words that differ marked."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from hropedb_server.console.rendering import cut

By = Literal["line", "word"]
Kind = Literal["same", "removed", "added", "gap"]

MOST_ROWS = 1500
_COMPARED_WORDS = 2_000_000  # for a page, as the product of two sides' lengths
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WORD = re.compile(r"\w+|[^\S\n]+|.", re.DOTALL)


class Row(NamedTuple):
    """Its numbers count from 1. A piece is of the kind "same" unless it is to stand out."""

    kind: Kind
    old: int | None
    new: int | None
    pieces: list[tuple[Kind, str]]


class Differ:
    """For one page, however many files that shows. `is_cut` says that rows were left out."""

    def __init__(self, by: By) -> None:
        self._by, self._rows_left, self._work_left = by, MOST_ROWS, _COMPARED_WORDS
        self.is_cut = False

    def rows(self, lines: Iterable[str]) -> list[Row]:
        rows: list[Row] = []
        for is_change, group in groupby(
            self._parsed(lines), lambda row: row.kind in ("removed", "added")
        ):
            run = list(group)
            rows += self._marked(run) if is_change else run
        return rows

    def _parsed(self, lines: Iterable[str]) -> Iterator[Row]:
        old = new = None
        for line in lines:
            if hunk := _HUNK.match(line):
                if old is not None:
                    yield Row("gap", None, None, [])
                old, new = int(hunk[1]), int(hunk[2])
            elif old is not None and new is not None and line[:1] in ("-", "+", " "):
                text = cut(line[1:].removesuffix("\n"))
                self._rows_left -= 1 + len(text) // 500
                if self._rows_left < 0:
                    self.is_cut = True
                    return
                is_old, is_new = line[0] != "+", line[0] != "-"
                kind: Kind = "same" if is_old == is_new else "removed" if is_old else "added"
                yield Row(kind, old if is_old else None, new if is_new else None, [("same", text)])
                old, new = old + is_old, new + is_new

    def _marked(self, run: list[Row]) -> list[Row]:
        """One run of removed and added lines."""
        sides = [[row for row in run if row.kind == kind] for kind in ("removed", "added")]
        before, after = (_WORD.findall("\n".join(r.pieces[0][1] for r in rows)) for rows in sides)
        if not 0 < (work := len(before) * len(after)) <= self._work_left:
            return run
        self._work_left -= work
        pieces: list[tuple[Kind, str]] = []
        for tag, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes():
            pieces.append(("same" if tag == "equal" else "removed", "".join(before[i:j])))
            pieces.append(("added", "" if tag == "equal" else "".join(after[k:m])))
        if self._by == "word":
            return [Row("same", sides[0][0].old, sides[1][0].new, [p for p in pieces if p[1]])]
        return [
            row._replace(pieces=line)
            for rows in sides
            for row, line in zip(rows, _lines(pieces, rows[0].kind), strict=True)
        ]


def _lines(pieces: list[tuple[Kind, str]], side: Kind) -> list[list[tuple[Kind, str]]]:
    lines: list[list[tuple[Kind, str]]] = [[]]
    for kind, text in pieces:
        for number, part in enumerate(text.split("\n") if kind in ("same", side) else ()):
            lines += [[]] if number else []
            lines[-1] += [(kind, part)] if part else []
    return lines
