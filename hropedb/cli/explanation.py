"""A report of `explain`, on one screen."""

import sys
from pathlib import PurePath
from shutil import get_terminal_size
from textwrap import fill

from click import echo, style
from rich.cells import cell_len, set_cell_size

from hropedb.cli.output import print_table
from hropedb.traffic.explain import wording
from hropedb.traffic.explain.report import Example, Report

_BAR = 30
_SHARED_CHARACTERS = 28
_MOST_SIZES = 7
_INDENT = "   "


def print_explanation(report: Report) -> None:
    width = max(min(get_terminal_size((100, 0)).columns, 110), 60)
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    echo(wording.visible(wording.headline(report)) + "\n")
    for name, share, meaning in wording.hit_rates(report):
        filled = round(min(max(share, 0), 1) * _BAR)
        bar = style(full * filled, fg="green") + style(empty * (_BAR - filled), dim=True)
        echo(f"{_INDENT}{name:<11}{bar} {style(f'{share:6.1%}', bold=True)}  {meaning}")

    if not report.causes:
        echo(f"\n{wording.NO_CAUSE}")
    for rank, cause in enumerate(report.causes, 1):
        echo(f"\n{rank}. {style(wording.TITLES[cause.cause], bold=True)} ({cause.cause})")
        echo(f"{_INDENT}Loses {wording.loss(cause, report)}, at {wording.visible(cause.where)}")
        _print_example(cause.example, width)
        echo(_wrapped(f"Fix: {wording.advice(cause)}", width, _INDENT))

    for bill in report.bills:
        echo("\n" + _wrapped(wording.visible(wording.billed(bill)), width, ""))
    if len(report.cache_sizes) > 1:
        _print_sizes(report)


def _wrapped(text: str, width: int, indent: str) -> str:
    return fill(text, width, initial_indent=indent, subsequent_indent=indent)


def _print_example(example: Example, width: int) -> None:
    """One request above the other, with a caret under the character at which they part."""
    pair = example.earlier, example.later
    names = [wording.visible(PurePath(each.origin).name)[-28:] for each in pair]
    starts = [wording.visible(each.text[: each.at]) for each in pair]
    starts = [
        s if len(s) <= _SHARED_CHARACTERS else "..." + s[3 - _SHARED_CHARACTERS :] for s in starts
    ]
    name_cells, start_cells = max(map(cell_len, names)), max(map(cell_len, starts))
    column = len(_INDENT) + 2 + name_cells + 2 + start_cells
    for each, name, start in zip(pair, names, starts, strict=True):
        rest = wording.visible(each.text[each.at :]) or "(ends here)"
        rest = set_cell_size(rest, max(width - column, 12)).rstrip()
        padding = " " * (name_cells - cell_len(name) + 2 + start_cells - cell_len(start))
        echo(f"{_INDENT}  {style(name, dim=True)}{padding}{start}{style(rest, fg='red')}")
    echo(" " * column + style(f"^ character {example.later.offset:,}", fg="red"))


def _print_sizes(report: Report) -> None:
    step = -(-len(report.cache_sizes) // _MOST_SIZES)
    sizes, total = report.cache_sizes[::-step][::-1], max(report.prompt_tokens, 1)
    rows = [["As sent", *(f"{size.cached_tokens / total:.1%}" for size in sizes)]]
    if report.attainable_cached_tokens != report.cached_tokens:
        rows.append(["Attainable", *(f"{s.attainable_cached_tokens / total:.1%}" for s in sizes)])
    echo()
    print_table(["Cache, in tokens", *(wording.size(s.capacity_tokens) for s in sizes)], rows)
