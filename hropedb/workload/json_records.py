"""The records of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hropedb.workload.fields import plain
from hropedb.workload.source import Source

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:]*")


class Record(NamedTuple):
    line: int
    key: str | None  # where the file is one object that maps ids to records
    value: Any


def is_json(source: Source) -> bool:
    return "".join(source.peek(1)).lstrip().startswith(("{", "["))


def json_records(
    source: Source, wrapper: str, is_record: Callable[[Any], bool]
) -> Iterator[Record]:
    """Yields each value that `is_record`, and the members of each value that is a collection.

    An object whose `wrapper` field is a collection stands for that collection.
    """
    first = source.peek(2)
    if len(first) == 2 and not _is_whole(first[0]):
        yield from _Text(source, "".join(source), 1).records(wrapper, is_record)
        return
    for text in source:
        text = text.strip()
        try:
            value = _DECODER.decode(text)
        except (ValueError, RecursionError):
            value = None
        if value is not None and is_record(value):
            yield Record(source.line, None, value)
        else:
            yield from _Text(source, text, source.line).records(wrapper, is_record)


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
        start = self._skip(0)
        while start < len(self._text):
            value, stop = self._value(start)
            if is_record(value) or not isinstance(value, dict | list):
                yield Record(self._line_at(start), None, value)
            else:
                wrapped = (
                    at
                    for key, member, at in self._members(start)
                    if key and plain(key) == wrapper and isinstance(member, dict | list)
                )
                for key, member, at in self._members(next(wrapped, start)):
                    yield Record(self._line_at(at), key, member)
            start = self._skip(stop)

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
