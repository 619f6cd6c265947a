"""Draws the ancestry of snapshots beside a log of them, a row for each."""

from collections.abc import Collection, Sequence


class Graph:
    """Each column waits for one snapshot. Give it every child before its parents."""

    def __init__(self) -> None:
        self._awaited: list[str | None] = []

    def _free_column(self) -> int:
        if None not in self._awaited:
            self._awaited.append(None)
        return self._awaited.index(None)

    def row(self, snapshot: str, parents: Sequence[str]) -> str:
        """A star in the snapshot's column, joined to those of the branches that part or merge."""
        columns = self._awaited
        mine = [n for n, awaited in enumerate(columns) if awaited == snapshot]
        own, *ending = mine or [self._free_column()]
        cells = ["│" if awaited else " " for awaited in columns]
        columns[own] = snapshot
        joined = dict.fromkeys(ending, "╯")
        for parent in parents[1:]:
            if parent in columns:
                column = columns.index(parent)
                joined[column] = "┤" if column > own else "├"
            else:
                columns[column := self._free_column()] = parent
                joined[column] = "╮" if column > own else "╭"
        for column in ending:
            columns[column] = None
        columns[own] = parents[0] if parents else None
        drawn = _drawn(cells + [" "] * (len(columns) - len(cells)), own, joined)
        while columns and columns[-1] is None:
            columns.pop()
        return drawn

    def between(self) -> str:
        """For the lines that stand between two rows."""
        return " ".join("│" if awaited else " " for awaited in self._awaited)


def _drawn(cells: list[str], own: int, joined: dict[int, str]) -> str:
    ends: Collection[int] = (own, *joined)
    first, last = min(ends), max(ends)
    crossed = {"│": "┼", " ": "─", "╯": "┴", "╮": "┬", "╭": "┬", "┤": "┼", "├": "┼"}
    text = ""
    for column, cell in enumerate(cells):
        mark = joined.get(column, cell)
        text += "*" if column == own else crossed[mark] if first < column < last else mark
        text += "─" if first <= column < last else " "
    return text.rstrip()
