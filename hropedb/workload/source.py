"""The text of a file or of standard input, decompressed and decoded."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import warnings
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import zstandard

from hropedb.errors import InvalidInputError

Location = str | os.PathLike[str]

_HEAD_BYTES = 1 << 16
_BLOCK = 1 << 20
SPOOL_BYTES = 16 << 20
_ZSTD_STEP_BYTES = 1 << 12  # which unpack to 128 MiB at most
_JSON_START = re.compile(r"(?:\s*(?:#|//)[^\r\n]*+)*+\s*[\[{]")
_FAILURES = (UnicodeError, OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_NOT_TEXT = "this is not a text file; save it as JSON Lines or CSV"


class Source:
    """Iterates over a file's lines, with their endings, in bounded memory. "-" is standard input.

    gzip, zstd, bzip2 and xz are unpacked. The text is in `encoding`, or else in the form of
    Unicode that its first bytes show. Bytes that don't decode raise `InvalidInputError`, which
    names their line and `flag`. `line` is the number of the last line given, and `is_json` says
    whether an object or array comes first, after any comment lines.

    With `tables`, the file may also be a spreadsheet's export in Windows-1252, and `rewind` works,
    for which a pipe is first copied to a temporary file.
    """

    def __init__(
        self,
        path: Location,
        encoding: str | None = None,
        *,
        tables: bool = False,
        flag: str = "--encoding",
    ) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.line = 0
        self._flag = flag
        self._ahead: deque[str] = deque()
        files = ExitStack()
        self.close = weakref.finalize(self, files.close)
        self.file = files.enter_context(open_binary(path, seekable=tables))
        self._start = self.file.tell() if tables else 0
        try:
            self.head, stream = _unpacked(self.file)
            self.encoding = encoding or json.detect_encoding(self.head[:4])
            start = self.head.decode(self.encoding, "ignore").lstrip("\ufeff")
            self.is_json = bool(_JSON_START.match(start))
            is_table = tables and not self.is_json and b"\0" not in self.head
            if is_table and not encoding and self.encoding == "utf-8":
                if _is_windows_1252(stream):
                    self.encoding = "cp1252"
                    warnings.warn(f"{self.name}: not UTF-8, so read as Windows-1252", stacklevel=1)
                self.rewind()
            else:
                self._text = io.TextIOWrapper(stream, self.encoding, newline="")
        except _FAILURES as error:
            raise self._explained(error) from None

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> str:
        text = self._ahead.popleft() if self._ahead else self._read_line()
        if not text:
            raise StopIteration
        self.line += 1
        return text

    def peek(self, count: int) -> list[str]:
        """The next `count` lines that aren't blank, which are still to be given."""
        filled = [text for text in self._ahead if text.strip()]
        while len(filled) < count and (text := self._read_line()):
            self._ahead.append(text)
            filled += [text] if text.strip() else []
        return filled[:count]

    def read_block(self, size: int) -> str:
        """About `size` characters, with each line ending as LF. At the end of the file, "".

        It ends with a line, unless that line is far longer than `size`.
        """
        pieces = [self._ahead.popleft() for _ in range(len(self._ahead))]
        self.line += len(pieces)
        while size > 0 and (text := self._checked(_BLOCK)):
            pieces.append(text)
            size -= len(text)
            self.line += text[-1] in "\r\n"
        text = "".join(pieces)
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def rewind(self, line: int = 0) -> None:
        """Goes back to just after that line."""
        self.file.seek(self._start)
        self._text = io.TextIOWrapper(_unpacked(self.file)[1], self.encoding, newline="")
        self.line = 0
        self._ahead.clear()
        while self.line < line:
            next(self)

    def origin(self, line: int) -> str:
        return f"{self.name}:{line}"

    def error(self, line: int, cause: object) -> InvalidInputError:
        return InvalidInputError(f"{self.origin(line)}: {cause}")

    def _read_line(self) -> str:
        return self._checked(-1).lstrip("\ufeff")  # files joined by `cat` have marks inside too

    def _checked(self, size: int) -> str:
        try:
            text = self._text.readline(size)
        except _FAILURES as error:
            raise self._explained(error) from None
        if "\0" in text:
            raise self.error(self.line + len(self._ahead) + 1, _NOT_TEXT)
        return text

    def _explained(self, error: Exception) -> Exception:
        line = self.line + len(self._ahead) + 1
        if isinstance(error, OSError) and error.errno:
            return error
        if not isinstance(error, UnicodeError):
            return self.error(line, f"the file is damaged or cut short: {error}")
        if self.encoding == "utf-8" and b"\0" in self.head:
            return self.error(line, _NOT_TEXT)
        if isinstance(error, UnicodeDecodeError):  # the decoder runs some lines ahead
            before = error.object[: error.start].decode(error.encoding, "ignore")
            line += before.count("\n") or before.count("\r")
        name = self.encoding.upper().removesuffix("-SIG")
        return self.error(line, f"this line is not {name}: mend it, or give {self._flag}")


@contextmanager
def open_binary(path: Location, seekable: bool) -> Iterator[IO[bytes]]:
    """To make a pipe `seekable`, it is copied: to a temporary file, if it is long."""
    with ExitStack() as files:
        file = sys.stdin.buffer if path == "-" else files.enter_context(Path(path).open("rb"))
        if seekable and not file.seekable():
            spool = files.enter_context(SpooledTemporaryFile(SPOOL_BYTES))
            shutil.copyfileobj(file, spool)
            spool.seek(0)
            file = spool
        yield file


def _is_windows_1252(stream: IO[bytes]) -> bool:
    """Whether there are bytes beyond ASCII, and not one UTF-8 character among them."""
    is_ascii = True
    while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
        if not block.decode(errors="ignore").isascii():
            return False
        is_ascii &= block.isascii()
    return not is_ascii


def _unpacked(file: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes of the content, and all of it."""
    head = file.read(_HEAD_BYTES)
    stream: IO[bytes] = io.BufferedReader(_Replayed(head, file), _HEAD_BYTES)
    for magic, unpack in _COMPRESSIONS.items():
        if head.startswith(magic):
            stream = unpack(stream)
            head = stream.read(_HEAD_BYTES)
            return head, io.BufferedReader(_Replayed(head, stream), _HEAD_BYTES)
    return head, stream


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


class _ZstdFrames(io.RawIOBase):
    """The library's own reader takes a file that is cut short for a whole one."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._ready = packed, io.BytesIO()
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame = self._decompressor.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            data = self._frame.unused_data or self._packed.read(_ZSTD_STEP_BYTES)
            if self._frame.eof:
                if not data:
                    break
                self._frame = self._decompressor.decompressobj()
            elif not data:
                raise EOFError("it ends inside a zstd frame")
            self._ready = io.BytesIO(self._frame.decompress(data))
        return count


_COMPRESSIONS: dict[bytes | tuple[bytes, ...], Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": lambda packed: io.BufferedReader(_ZstdFrames(packed)),
    b"\xfd7zXZ\0": lzma.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
}
