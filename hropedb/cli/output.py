"""Tables for people, JSON for scripts, and progress bars on a terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import datetime, timedelta
from shutil import get_terminal_size

from hropedb.cli.parameters import flag

json_flag = flag("--json", help="Print JSON, for scripts.")

_GUTTER = "   "
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[-+]?[\d,.]+ ?(%|x|[kMGT]?B|m?s)?|-?")


def printable(text: str) -> str:
    """Escapes control characters, so that users' text can't drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _jsonable(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return vars(value) if is_dataclass(value) else str(value)


def print_json(value: object) -> None:
    """Times are ISO 8601, and durations are seconds."""
    print(json.dumps(value, default=_jsonable))


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Integers get thousands separators, and columns of numbers are aligned right.

    No cell is cut or folded, so that a name or an id can always be copied.
    """
    cells = [[f"{c:,}" if type(c) is int else printable(str(c)) for c in row] for row in rows]
    columns, total_width = [], -len(_GUTTER)
    for title, *column in zip(map(printable, header), *cells, strict=True):
        width = max(map(_width, [title, *column]))
        pad = str.rjust if any(column) and all(map(_NUMBER.fullmatch, column)) else str.ljust
        columns.append([pad(c, width + len(c) - _width(c)) for c in [title, *column]])
        total_width += len(_GUTTER) + width
    titles, *lines = (_GUTTER.join(line).rstrip() for line in zip(*columns, strict=True))
    rule = "─" if (sys.stdout.encoding or "").lower().startswith("utf") else "-"
    print(titles, rule * min(total_width, get_terminal_size((120, 0)).columns), *lines, sep="\n")


def print_figures(figures: Mapping[str, object]) -> None:
    """A table of one row."""
    print_table([name.replace("_", " ") for name in figures], [list(figures.values())])


def say(message: str) -> None:
    print(printable(message))


def warn(message: str) -> None:
    print(f"hropedb: warning: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances a bar, which shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(printable(label)), total=total)
        yield lambda steps: bar.advance(task, steps)
