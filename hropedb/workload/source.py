"""The lines of a file or of standard input, whatever its compression and encoding."""

import codecs
import gzip
import io
import os
import re
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from hropedb.errors import InvalidInputError

Location = str | os.PathLike[str]

_UNDECODED = re.compile("[\udc80-\udcff]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Source:
    """Iterates over lines with their endings. `line` is the number of the last one given."""

    def __init__(self, path: Location) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.line = 0
        self._unread = self._read(path)
        self._ahead: deque[str] = deque()
        self._warned = False

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> str:
        text = self._ahead.popleft() if self._ahead else next(self._unread)
        self.line += 1
        return text

    def peek(self, count: int) -> list[str]:
        """The next `count` lines that aren't blank, which are still to be given."""
        filled = [text for text in self._ahead if text.strip()]
        while len(filled) < count and (text := next(self._unread, None)) is not None:
            self._ahead.append(text)
            filled += [text] if text.strip() else []
        return filled[:count]

    def origin(self, line: int) -> str:
        return f"{self.name}:{line}"

    def error(self, line: int, cause: object) -> InvalidInputError:
        return InvalidInputError(f"{self.origin(line)}: {cause}")

    def _read(self, path: Location) -> Iterator[str]:
        with ExitStack() as files:
            stream: Any = (
                sys.stdin.buffer if path == "-" else files.enter_context(Path(path).open("rb"))
            )
            number = 0
            try:
                head, stream = _head(stream)
                if head.startswith(b"\x1f\x8b"):
                    head, stream = _head(gzip.GzipFile(fileobj=stream))
                lines = io.TextIOWrapper(stream, _encoding(head), "surrogateescape", newline="")
                for number, text in enumerate(lines, 1):
                    yield text if text.isascii() and "\0" not in text else self._mend(text, number)
            except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
                raise self.error(number + 1, f"the file is damaged or cut short: {error}") from None

    def _mend(self, text: str, number: int) -> str:
        if "\0" in text:
            raise self.error(number, "this is not a text file; save it as JSON Lines or CSV")
        if _UNDECODED.search(text):
            if not self._warned:
                warnings.warn(
                    f"{self.origin(number)}: not UTF-8, so read as Windows-1252", stacklevel=1
                )
            self._warned = True
            try:
                return text.encode(errors="surrogateescape").decode("cp1252")
            except UnicodeError:
                raise self.error(number, "this is not UTF-8; save the file as UTF-8") from None
        return text.lstrip("\ufeff")  # files joined by `cat` have marks in the middle too


class _Replayed(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe can't seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _head(stream: Any) -> tuple[bytes, IO[bytes]]:
    head = stream.read(4)
    return head, io.BufferedReader(_Replayed(head, stream))


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    unmarked = {(True, False, True, False): "utf-16-le", (False, True, False, True): "utf-16-be"}
    return unmarked.get(tuple(map(bool, head)), "utf-8")  # type: ignore[arg-type]
