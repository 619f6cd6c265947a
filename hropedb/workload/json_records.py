"""The records of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hropedb.workload.fields import plain
from hropedb.workload.source import Source

_MOST_COMMENTS = 20
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:]*")


class Record(NamedTuple):
    line: int
    key: str | None  # where the file is one object that maps ids to records
    value: Any


def is_json(source: Source) -> bool:
    """If it is, any comment lines before it are skipped."""
    lines = source.peek(_MOST_COMMENTS)
    first = next((line for line in lines if not line.lstrip().startswith(("#", "//"))), "")
    if not first.lstrip().startswith(("{", "[")):
        return False
    while source.peek(1) != [first]:
        next(source)
    return True


def json_records(
    source: Source, wrapper: str, is_record: Callable[[Any], bool]
) -> Iterator[Record]:
    """Yields the file's values, or the members of its one value if that isn't a record itself.

    An object whose `wrapper` field is a collection stands for that collection.
    """
    first = source.peek(2)
    if len(first) < 2 or not _is_whole(first[0]):
        line = source.line + 1
        yield from _Text(source, "".join(source), line).records(wrapper, is_record)
        return
    for text in source:
        try:
            yield Record(source.line, None, _DECODER.decode(text))
        except (ValueError, RecursionError):  # a blank line, a line of several values, or a fault
            yield from _Text(source, text, source.line).records(wrapper, lambda _: True)


def _is_whole(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


class _Text:
    """JSON values one after another, read from left to right."""

    def __init__(self, source: Source, text: str, line: int) -> None:
        self._source = source
        self._text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._line, self._counted = line, 0

    def records(self, wrapper: str, is_record: Callable[[Any], bool]) -> Iterator[Record]:
        start = first = self._skip(0)
        while start < len(self._text):
            value, stop = self._value(start)
            stop = self._skip(stop)
            alone = start == first and stop == len(self._text)
            if alone and isinstance(value, dict | list) and not is_record(value):
                wrapped = (
                    at
                    for key, member, at in self._members(start)
                    if key and plain(key) == wrapper and isinstance(member, dict | list)
                )
                for key, member, at in self._members(next(wrapped, start)):
                    yield Record(self._line_at(at), key, member)
            else:
                yield Record(self._line_at(start), None, value)
            start = stop

    def _members(self, start: int) -> Iterator[tuple[str | None, Any, int]]:
        """Walks an array or object that is known to be well formed."""
        at, key = self._skip(start + 1), None
        while self._text[at] not in "]}":
            if self._text[start] == "{":
                key, at = self._value(at)
                at = self._skip(at)
            member, stop = self._value(at)
            yield key, member, at
            at = self._skip(stop)

    def _value(self, start: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            # A line of JSON Lines that is cut short fails only at the start of the next.
            where = len(self._text[: error.pos].rstrip())
            cause = f"malformed JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            raise self._source.error(self._line_at(max(where, start)), cause) from None
        except (ValueError, RecursionError):
            cause = "the JSON is nested too deeply, or has too long a number"
            raise self._source.error(self._line_at(start), cause) from None

    def _skip(self, at: int) -> int:
        between = _BETWEEN.match(self._text, at)
        return between.end() if between else at

    def _line_at(self, at: int) -> int:
        self._line += self._text.count("\n", self._counted, at)
        self._counted = at
        return self._line
