"""Large content on its way to a server, read a piece at a time, whatever holds it."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any, Protocol

from hropedb.errors import InvalidInputError
from hropedb.rope.content import FLAT_TYPES, Flat, Kind, kind_of, to_bytes
from hropedb.rope.tree import RopeTree
from hropedb.versioning.commit import STAGED_FROM_LENGTH, read_pieces

_PIECE_ITEMS = 256 << 10
_SLOW_TO_SEEK = {"bz2", "compression", "gzip", "lzma", "zipfile", "zstandard"}


class Content(Protocol):
    kind: Kind

    def pieces(self) -> Iterator[bytes]: ...

    def read(self, start_bytes: int, size_bytes: int) -> bytes:
        """Once `pieces` has been gone through."""

    def leave(self, is_written: bool) -> None: ...


class _Value:
    """Is encoded a piece at a time, so that a large str is never copied whole."""

    def __init__(self, flat: Flat) -> None:
        self.kind, self._flat = kind_of(flat), flat
        self._starts = [0]
        self._piece = lru_cache(2)(lambda index: _encode_piece(flat, index))

    def pieces(self) -> Iterator[bytes]:
        self._starts = [0]
        for index in range(-(-len(self._flat) // _PIECE_ITEMS)):
            piece = self._piece(index)
            self._starts.append(self._starts[-1] + len(piece))
            yield piece

    def read(self, start_bytes: int, size_bytes: int) -> bytes:
        stop = start_bytes + size_bytes
        first, last = (bisect_right(self._starts, at) - 1 for at in (start_bytes, stop - 1))
        return b"".join(
            self._piece(i)[max(start_bytes - self._starts[i], 0) : stop - self._starts[i]]
            for i in range(first, last + 1)
        )

    def leave(self, is_written: bool) -> None:
        pass


def _encode_piece(flat: Flat, index: int) -> bytes:
    start = index * _PIECE_ITEMS
    return to_bytes(flat[start : start + _PIECE_ITEMS], start)


class _Rope:
    def __init__(self, tree: RopeTree) -> None:
        self.kind, self._tree = tree.kind, tree

    def pieces(self) -> Iterator[bytes]:
        size = self._tree.size_bytes
        for start in range(0, size, _PIECE_ITEMS):
            yield self._tree.read(start, min(start + _PIECE_ITEMS, size))

    def read(self, start_bytes: int, size_bytes: int) -> bytes:
        return self._tree.read(start_bytes, start_bytes + size_bytes)

    def leave(self, is_written: bool) -> None:
        pass


class _File:
    """From where it stood, to its end."""

    kind: Kind = "bytes"

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._start = file, file.tell()
        self.size_bytes = file.seek(0, io.SEEK_END) - self._start
        file.seek(self._start)

    def pieces(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        return read_pieces(self._file)

    def read(self, start_bytes: int, size_bytes: int) -> bytes:
        self._file.seek(self._start + start_bytes)
        data = b""
        while len(data) < size_bytes and (more := self._file.read(size_bytes - len(data))):
            data += more
        if len(data) < size_bytes:
            raise InvalidInputError("the file was cut short while it was being read")
        return data

    def leave(self, is_written: bool) -> None:
        self._file.seek(self._start + self.size_bytes * is_written)


def large(content: Any, least: int = STAGED_FROM_LENGTH) -> Content | None:
    if isinstance(content, FLAT_TYPES):
        return _Value(content) if len(content) >= least else None
    if isinstance(content, RopeTree):
        return _Rope(content) if content.size_bytes >= least else None
    with suppress(AttributeError, OSError, TypeError, ValueError):  # not a file that can seek
        if content.seekable() and type(content).__module__.partition(".")[0] not in _SLOW_TO_SEEK:
            file = _File(content)
            return file if file.size_bytes >= least else None
    return None
