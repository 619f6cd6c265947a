"""Recognises the texts of a corpus inside a prompt, from their hashes alone."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hropedb.limits import KNOWN_PASSAGES

_TAIL_CHARACTERS = 24
# A text starts a line, or follows a bullet, a label or a tag. It ends a line, or precedes tags.
_BEFORE = re.compile(r"(?:\A|\n|:[ \t]|>)\s*+(?:[-*•] )?\Z")
_LABEL = re.compile(r"\A[-*•] |.*(?:: |>)")
_CLOSING_TAGS = re.compile(r"\s*(?:</[\w:.-]+>)+\Z")


class Occurrence(NamedTuple):
    """Where a known text lies, less the white space that it has `before` and `after` it."""

    start: int
    stop: int
    before: str
    after: str


class KnownTexts:
    """A set of texts that takes about 300 bytes for each. One thread may add while others scan."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._lengths: dict[int, tuple[int, ...]] = {}  # by the hash of a tail, longest first
        self._margins: dict[int, tuple[str, str]] = {}  # by the hash of a stripped text
        for text in texts:
            self.add(text)

    def __len__(self) -> int:
        return len(self._margins)

    def add(self, text: str) -> None:
        """Raises `LimitError` past the limit `known_passages`."""
        if not (core := text.strip()):
            return
        if hash(core) not in self._margins:
            KNOWN_PASSAGES.check(len(self) + 1)
        before, _, after = text.partition(core)
        self._margins[hash(core)] = before, after
        tail = hash(core[-_TAIL_CHARACTERS:].rpartition("\n")[2])
        if len(core) not in (lengths := self._lengths.get(tail, ())):
            self._lengths[tail] = tuple(sorted((*lengths, len(core)), reverse=True))

    def scan(self, text: str) -> list[Occurrence]:
        """The known texts in `text`, in order. Costs a look-up for each line."""
        if not (tails := self._lengths):
            return []
        stops, start = [], 0
        for line in text.split("\n"):
            stripped = line.rstrip()
            if hash(tail := stripped[-_TAIL_CHARACTERS:]) in tails:
                stops.append((start + len(stripped), tail))
            if ">" in tail or ": " in tail or stripped.startswith(("- ", "* ", "• ")):
                stops += _inner_stops(stripped, start)
            start += len(line) + 1
        found: list[Occurrence] = []
        for stop, tail in sorted(stops, reverse=True):
            if (not found or stop <= found[-1].start) and (each := self._ending(text, stop, tail)):
                found.append(each)
        return found[::-1]

    def _ending(self, text: str, stop: int, tail: str) -> Occurrence | None:
        for length in self._lengths.get(hash(tail), ()):
            start = stop - length
            starts_here = start >= 0 and _BEFORE.search(text, max(start - 16, 0), start)
            if starts_here and (margins := self._margins.get(hash(text[start:stop]))):
                return Occurrence(start, stop, *margins)
        return None


def _inner_stops(line: str, offset: int) -> list[tuple[int, str]]:
    """Where a text ends, and its tail, if tags close the line or a label is within that tail."""
    if line.endswith(">") and (tags := _CLOSING_TAGS.search(line, max(len(line) - 128, 0))):
        line = line[: tags.start()]
    tail = line[-_TAIL_CHARACTERS:]
    label = _LABEL.match(line, max(len(line) - _TAIL_CHARACTERS - 1, 0))
    return [(offset + len(line), each) for each in (tail, line[label.end() :] if label else tail)]
