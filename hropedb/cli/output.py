"""Tables for people, JSON for scripts, and progress bars on a terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[-+]?[\d,.]+ ?(%|x|[kMGT]?B|m?s)?|-?")


def printable(text: str) -> str:
    """Escapes control characters, so that users' text can't drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(value: object) -> None:
    print(json.dumps(value, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Integers get thousands separators, and columns of numbers are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[f"{c:,}" if type(c) is int else printable(str(c)) for c in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(header):
        numeric = all(_NUMBER.fullmatch(row[column]) for row in cells)
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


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
