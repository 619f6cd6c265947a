"""Recognises the texts of a corpus inside a prompt, from their hashes alone."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hropedb.limits import KNOWN_PASSAGES

_HEAD_CHARACTERS = 32
# A text starts a line, or follows a bullet, a label or a tag. It ends a line, or precedes a tag.
_START = re.compile(r"(?:\A|\n|:[ \t]|>)\s*+(?:[-*•] )?")
_END = re.compile(r"[^\S\n]*(?:[\n<]|\Z)")


class Occurrence(NamedTuple):
    """Where a known text lies, less the white space that it has `before` and `after` it."""

    start: int
    stop: int
    before: str
    after: str


class KnownTexts:
    """A set of texts that takes about 300 bytes for each. One thread may add while others scan."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._lengths: dict[int, tuple[int, ...]] = {}  # by the hash of a head, longest first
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
        lengths = self._lengths.get(head := _head(core, 0), ())
        if len(core) not in lengths:
            self._lengths[head] = tuple(sorted((*lengths, len(core)), reverse=True))

    def scan(self, text: str) -> Iterator[Occurrence]:
        """The known texts in `text`, from left to right. Costs a look-up for each other line."""
        position = 0
        while self._margins and (opening := _START.search(text, position)):
            past_bullet = opening.end()
            found = (
                self._at(text, past_bullet - 2) if opening[0][-2:-1] in ("-", "*", "•") else None
            )
            if found := found or self._at(text, past_bullet):
                yield found
            if (position := found.stop if found else max(past_bullet, position + 1)) >= len(text):
                return

    def _at(self, text: str, start: int) -> Occurrence | None:
        for length in self._lengths.get(_head(text, start), ()):
            stop = start + length
            ends_here = stop <= len(text) and _END.match(text, stop)
            if ends_here and (margins := self._margins.get(hash(text[start:stop]))):
                return Occurrence(start, stop, *margins)
        return None


def _head(text: str, start: int) -> int:
    """Stands for the start of a text, up to where a short one might end."""
    line = text[start : start + _HEAD_CHARACTERS].partition("\n")[0]
    return hash((line[:1] + line[1:].partition("<")[0]).rstrip())
