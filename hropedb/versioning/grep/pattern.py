"""Finding a pattern in what lines say. RE2 does it, whose time is linear whatever the pattern."""

import json
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import re2

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_text
from hropedb.versioning._native import ffi, lib

_SHOWN_BYTES = 2000
"""Of a longer line, only so much is given, around the match."""


class Said(NamedTuple):
    """What some lines say: a chat message its strings, and any other line itself."""

    text: bytes
    starts: "array[int]"
    """Where in `text` each line's part begins, and where the last ends."""

    @staticmethod
    def of(lines: bytes) -> "Said":
        count = lines.count(b"\n") + (not lines.endswith(b"\n") and bool(lines))
        out, starts = bytearray(len(lines) + 1), array("I", bytes(4 * (count + 1)))
        to = ffi.from_buffer(out), ffi.from_buffer("uint32_t[]", starts)
        size = lib.hsearch_said(lines, len(lines), *to)
        return Said(bytes(memoryview(out)[:size]), starts)

    def shown(self, line: int) -> str:
        return _clipped(self.text[self.starts[line] : self.starts[line + 1]], 0)


class Pattern:
    def __init__(self, pattern: str, regex: bool, ignore_case: bool) -> None:
        if not check_text(pattern, "the pattern", limits.PATTERN_BYTES):
            raise InvalidInputError("the pattern is empty")
        if "\n" in pattern:
            raise InvalidInputError("the pattern has a line feed, and a match lies within one line")
        options = re2.Options()
        options.never_nl = options.never_capture = True
        options.case_sensitive, options.log_errors = not ignore_case, False
        source = pattern.encode() if regex else re2.escape(pattern.encode())
        try:
            compiled = re2.compile(b"(?m)" + source, options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
            raise InvalidInputError(f"the pattern is not one of RE2's: {cause}") from None
        limits.PATTERN_STATES.check(compiled.programsize)
        self._search = compiled.search

    def matches(self, said: Said) -> Iterator[tuple[int, int]]:
        """Each line that has a match, and where in what is said its first one starts."""
        at = 0
        while (found := self._search(said.text, at)) and found.start() < len(said.text):
            line = bisect_right(said.starts, found.start()) - 1
            yield line, found.start()
            at = said.starts[line + 1]

    def lines_in(self, lines: bytes) -> list[int]:
        return [line for line, _ in self.matches(Said.of(lines))]

    def shown(self, line: bytes) -> str:
        """Of what one line says, the line that has the match."""
        said = Said.of(line)
        _, at = next(self.matches(said))
        start = said.text.rfind(b"\n", 0, at) + 1
        return _clipped(said.text[start : said.text.index(b"\n", at)], at - start)


def _clipped(text: bytes, around: int) -> str:
    text = text.removesuffix(b"\n").removesuffix(b"\r")
    if len(text) <= _SHOWN_BYTES:
        return text.decode(errors="replace")
    start = min(max(around - _SHOWN_BYTES // 4, 0), len(text) - _SHOWN_BYTES)
    stop = start + _SHOWN_BYTES
    return "…" * (start > 0) + text[start:stop].decode(errors="ignore") + "…" * (stop < len(text))


def role_of(line: bytes) -> str | None:
    """None for a line that is no chat message, or has no role."""
    if b'"role"' in line:
        with suppress(ValueError, RecursionError, AttributeError):
            role = json.loads(line).get("role")
            return role if isinstance(role, str) else None
    return None
