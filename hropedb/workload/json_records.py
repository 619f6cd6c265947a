"""The records of a JSON or JSON Lines file, each with its line, read as a stream."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError
from hropedb.workload.source import Source

_BLOCK = 1 << 18
_SAMPLE = 1 << 22
_LONGEST_WORD = len("-Infinity") + 3
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:\ufeff]*")


class Record(NamedTuple):
    line: int
    key: str | None  # where the file is one object that maps ids to records
    value: Any


def json_records(
    source: Source,
    is_record: Callable[[Any], bool],
    holds_records: Callable[[str | None, Any], bool],
    skip: Callable[[InvalidInputError], object] | None = None,
) -> Iterator[Record]:
    """Yields the file's values, or the members of its one value if that isn't a record itself.

    `holds_records(key, value)` says whether a member of an object is the collection that the
    object wraps, as in `{"data": [...]}`; with None for a key, whether an array is a collection.
    Of a value over 4 MiB it sees the first member alone. Both tests are asked only about the
    first value, and about later ones if that was a collection.

    A malformed value raises `InvalidInputError`. Given `skip`, that is called with the error
    instead, and reading goes on at the next line, unless the value is inside a long collection.

    Memory is bounded by the longest record, except that a map from ids is held whole.
    """
    cursor = _Cursor(source)
    is_first = may_be_collection = True
    while start := cursor.start():
        if is_first and start in "#/":
            cursor.skip_line()
            continue
        line = cursor.line()
        try:
            value, is_whole = cursor.sample() if may_be_collection else (cursor.take(), True)
        except _MalformedError as error:
            if skip is None:
                raise source.error(*error.args) from None
            seen, cause = error.args  # a line that is cut within a string fails only on the next
            skip(source.error(line, cause if seen == line else f"{cause} of line {seen}"))
            cursor.skip_line()
            continue
        if may_be_collection:
            may_be_collection = not is_whole or (
                isinstance(value, dict | list)
                and not is_record(value)
                and (_is_wrapper(value, holds_records) or (is_first and cursor.is_at_last()))
            )
            is_first = False
            if may_be_collection:
                try:
                    yield from _collection(source, cursor, is_record, holds_records)
                except _MalformedError as error:
                    raise source.error(*error.args) from None
                continue
            cursor.take()
        yield Record(line, None, value)


def _is_wrapper(value: Any, holds_records: Callable[[str | None, Any], bool]) -> bool:
    members = value.items() if isinstance(value, dict) else [(None, value)]
    return any(holds_records(key, member) for key, member in members)


def _collection(
    source: Source,
    cursor: "_Cursor",
    is_record: Callable[[Any], bool],
    holds_records: Callable[[str | None, Any], bool],
) -> Iterator[Record]:
    if cursor.start() == "[":
        for _ in cursor.members():
            yield Record(cursor.line(), None, cursor.take())
        return
    line, wrapper, others = cursor.line(), None, []
    for key in cursor.members():
        if cursor.start() in "[{" and holds_records(key, cursor.sample()[0]):
            if wrapper is not None:
                cause = f"both {wrapper!r:.60} and {key!r:.60} hold records: give a file with one"
                raise source.error(cursor.line(), cause)
            wrapper = key
            yield from _collection(source, cursor, lambda _: False, holds_records)
        else:
            others.append(Record(cursor.line(), key, cursor.take()))
    if wrapper is None:
        whole = {key: value for _, key, value in others}
        yield from [Record(line, None, whole)] if is_record(whole) else others


class _MalformedError(Exception):
    """Its arguments are the line and the cause."""


class _Cursor:
    """A position among JSON values, in a window of the text that moves from left to right."""

    def __init__(self, source: Source) -> None:
        self._source, self._text, self._at = source, "", 0
        self._line, self._counted = source.line + 1, 0

    def start(self) -> str:
        """Moves to the next value or closing bracket, and gives its first character, or ""."""
        if self._at > _BLOCK and self._at * 2 > len(self._text):
            self.line()
            self._text, self._at, self._counted = self._text[self._at :], 0, 0
        self._at = self._after_separators(self._at)
        return self._text[self._at : self._at + 1]

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def take(self) -> Any:
        """Gives the value here, and moves past it."""
        value, self._at = self._decode(self._at)
        return value

    def sample(self, at: int | None = None, depth: int = 0) -> tuple[Any, bool]:
        """The value here and True, or, if it is long, just its first member and False."""
        at = self._at if at is None else at
        opener = self._text[at : at + 1]
        value, stop = self._decode(at, _SAMPLE if opener in ("[", "{") and depth < 4 else None)
        if stop:
            return value, True
        at = self._after_separators(at + 1)
        if opener == "[":
            return [self.sample(at, depth + 1)[0]], False
        key, at = self._decode(at)
        return {str(key): self.sample(self._after_separators(at), depth + 1)[0]}, False

    def is_at_last(self) -> bool:
        """Whether no value follows the one here."""
        return self._after_separators(self._decode(self._at)[1]) == len(self._text)

    def members(self) -> Iterator[str | None]:
        """Stops at each member of the array or object here, for the caller to take it."""
        is_object = self.start() == "{"
        self._at += 1
        while self.start() != "]}"[is_object]:
            key = str(self.take()) if is_object else None
            self.start()
            yield key
        self._at += 1

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0 and self._read_more():
            pass
        self._at = len(self._text) if end < 0 else end

    def _read_more(self, size: int = _BLOCK) -> bool:
        block = self._source.read_block(size)
        self._text += block
        return bool(block)

    def _after_separators(self, at: int) -> int:
        while True:
            at = between.end() if (between := _BETWEEN.match(self._text, at)) else at
            if at < len(self._text) or not self._read_more():
                return at

    def _decode(self, start: int, most: int | None = None) -> tuple[Any, int]:
        """The value and where it stops, which is 0 if it runs on for over `most` characters."""
        while True:
            length = len(self._text)
            try:
                value, stop = _DECODER.raw_decode(self._text, start)
                may_go_on = type(value) in (int, float) and stop + _LONGEST_WORD > length
                if not may_go_on or not self._read_more():
                    return value, stop
            except json.JSONDecodeError as error:
                is_cut = error.pos + _LONGEST_WORD > length or error.msg.startswith("Unterminated")
                if is_cut and most and length - start > most:
                    return None, 0
                if not is_cut or not self._read_more(max(_BLOCK, length - start)):
                    # A line of JSON Lines that is cut short fails only at the start of the next.
                    lines = self._text[self._at : error.pos].rstrip().count("\n")
                    cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
                    raise _MalformedError(self.line() + lines, f"malformed JSON: {cause}") from None
            except (ValueError, RecursionError):
                cause = "the JSON is nested too deeply, or has too long a number"
                raise _MalformedError(self.line(), cause) from None
