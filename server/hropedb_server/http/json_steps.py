"""JSON, decoded in steps between which other threads run.

Python's decoder keeps the interpreter to itself until it is done. So a long array or object is cut
at its commas, and the decoder is given a run of its items at a time.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from hropedb import limits

STEP_CHARACTERS = 1 << 17

_CLOSERS = {"[": "]", "{": "}"}
_SPACE = re.compile(r"[ \t\n\r]*")


def _pattern_of_run(depth: int) -> re.Pattern[str]:
    """Whole items of up to that depth, each with its comma. It finds ends, and checks nothing."""
    whole = string = r'"(?>(?:[^"\\]+|\\.)*)"'
    for _ in range(depth):
        whole = rf'{string}|[\[{{](?>(?:[^"\[\]{{}}]+|{whole})*)[\]}}]'
    return re.compile(rf'(?:[^"\[\]{{}}]*,|(?>(?:[^"\[\]{{}},]+|{whole})*),)*')


_RUN = _pattern_of_run(8)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_decoder = json.JSONDecoder(parse_constant=_refuse_constant)


def decode(text: str, made: Callable[[Any, int], None]) -> Any:
    """`made` is told of each part as it appears, and of how many containers are around it.

    It is not told of a text that is too short and too flat to pass a limit.
    """
    if len(text) <= STEP_CHARACTERS:
        value = _decoder.decode(text)
        if text.count("[") + text.count("{") > limits.NESTING_DEPTH.most:
            made(value, 0)
        return value
    steps = _Steps(text, made)
    value = steps.value(0)
    if steps.next_mark():
        raise steps.error("Extra data")
    return value


class _Steps:
    def __init__(self, text: str, made: Callable[[Any, int], None]) -> None:
        self._text, self._made, self._at = text, made, 0

    def error(self, message: str) -> ValueError:
        return json.JSONDecodeError(message, self._text, self._at)

    def next_mark(self) -> str:
        self._at = _end(_SPACE.match(self._text, self._at))
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        is_next = self.next_mark() == mark
        self._at += is_next
        return is_next

    def value(self, depth: int) -> Any:
        if (opener := self.next_mark()) not in _CLOSERS:
            value, self._at = _decoder.raw_decode(self._text, self._at)
            return value
        limits.NESTING_DEPTH.check(depth + 1)
        self._at += 1
        whole: Any = [] if opener == "[" else {}
        if self._take(_CLOSERS[opener]):
            return whole
        add = whole.extend if opener == "[" else whole.update
        while True:
            add(self._run(opener, depth) or self._item(opener, depth))
            if self._take(_CLOSERS[opener]):
                return whole
            if not self._take(","):
                raise self.error("Expecting ',' delimiter")

    def _run(self, opener: str, depth: int) -> Any:
        """The items that end within a step, if any do."""
        start = self._at
        comma = _end(_RUN.match(self._text, start, start + STEP_CHARACTERS)) - 1
        try:
            items = _decoder.decode(opener + self._text[start : max(comma, 0)] + _CLOSERS[opener])
        except json.JSONDecodeError as error:
            self._at = start + error.pos - 1
            raise self.error(error.msg) from None
        if items:
            self._made(items, depth)
            self._at = comma
        return items

    def _item(self, opener: str, depth: int) -> Any:
        """One that is long, deep or last."""
        self._made([None], depth)
        if opener == "[":
            return [self.value(depth + 1)]
        if self.next_mark() != '"':
            raise self.error("Expecting property name enclosed in double quotes")
        key = self.value(depth + 1)
        if not self._take(":"):
            raise self.error("Expecting ':' delimiter")
        return {key: self.value(depth + 1)}


def _end(found: re.Match[str] | None) -> int:
    assert found, "the patterns match the empty string"
    return found.end()
