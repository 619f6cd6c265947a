"""Numbers as tables spell them. Whether `1.200` is 1.2 or 1200 is told from its whole column."""

import math
import re
from collections.abc import Mapping
from typing import Any

from hropedb.workload.source import Source

_SPACES = re.compile(r"(?<=\d)[\s'’](?=\d{3})")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def read_numbers(
    source: Source, what: str, lines: Mapping[Any, int], delimiter: str, whole: bool
) -> dict[Any, float]:
    """What each distinct value of a column stands for. `lines` has the first line of each.

    Raises for a value that is no number, no `whole` one from 0 up, or has two readings.
    """
    spelled = {
        value: _SPACES.sub("", value.strip()).replace("−", "-")
        for value in lines
        if isinstance(value, str) and ("," in value or whole or not _is_plain(value))
    }
    marks = _decimal_marks([*spelled.values()], whole) if spelled else set()
    if spelled and not whole:
        marks |= _decimal_marks([v for v in lines if isinstance(v, str) and "." in v], whole)
        spelled |= {v: v for v in lines if isinstance(v, str) and v not in spelled}
    has_bare = any("." not in text and "," not in text for text in spelled.values())
    numbers = {}
    for value, line in lines.items():
        text = spelled.get(value, value)
        if value in spelled and (mark := _last_mark(text)):
            is_decimal = _is_decimal(text, mark, marks, delimiter, whole, has_bare)
            if is_decimal is None:
                cause = f"{mark!r} may mark decimals or thousands: write the column without it"
                raise source.error(line, f"{what} {value!r:.60} is ambiguous, since {cause}")
            text = _without_separators(text, mark, is_decimal)
        number = _as_float(text)
        if math.isnan(number):
            raise source.error(line, f"{what} must be a number, not {value!r:.60}")
        if whole and (number < 0 or not number.is_integer()):
            raise source.error(line, f"{what} must be a whole number from 0 up, not {value!r:.60}")
        numbers[value] = number
    return numbers


def _is_plain(text: str) -> bool:
    return not math.isnan(_as_float(text))


def _as_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _last_mark(text: str) -> str | None:
    at = max(text.rfind("."), text.rfind(","))
    return text[at] if at >= 0 else None


def _decimal_marks(texts: list[str], whole: bool) -> set[str]:
    """The marks that some value of a column proves to be its decimal mark."""
    marks = set()
    for text in texts:
        if (mark := _last_mark(text)) is None:
            continue
        if not _GROUPED[mark].fullmatch(text):
            marks.add(mark)
        elif text.count(mark) > 1 or (whole and not text.endswith("000")):
            marks.add(_OTHER[mark])
    return marks


def _is_decimal(
    text: str, mark: str, proven: set[str], delimiter: str, whole: bool, has_bare: bool
) -> bool | None:
    """`has_bare` is whether the column has values with no mark, as fixed decimals would not."""
    if not _GROUPED[mark].fullmatch(text):
        return True
    if text.count(mark) > 1:
        return False
    if proven:
        return mark in proven if len(proven) == 1 else None
    is_usual = mark == ("," if delimiter == ";" else ".")
    if not whole:
        return True if is_usual or mark == "." or not has_bare else None
    if is_usual:
        return None if has_bare else True
    return False if has_bare or mark == "," else None


def _without_separators(text: str, mark: str, is_decimal: bool) -> str:
    if not is_decimal:
        return text.replace(mark, "")
    units, _, fraction = text.rpartition(mark)
    if _GROUPED[_OTHER[mark]].fullmatch(units):
        units = units.replace(_OTHER[mark], "")
    return f"{units}.{fraction}"
