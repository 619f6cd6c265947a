"""Files on their way into a tree, as one stream: itself a tree, of those files alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.protocol.trees import check_path
from hropedb.rope.content import utf8
from hropedb.sdk.inputs import as_content
from hropedb.versioning.commit import read_pieces
from hropedb.versioning.trees.building import encode_tree
from hropedb.versioning.trees.layout import FILE

_INLINE_BYTES = 64 << 10
_PIECE_BYTES = 1 << 20


class Archive:
    """A binary file that is made as it is read. A retry may seek back to its start."""

    def __init__(self, pieces: Callable[[], Iterator[bytes]], can_repeat: bool = True) -> None:
        self._begin, self._can_repeat = pieces, can_repeat
        self.seek(0)

    def seekable(self) -> bool:
        return self._can_repeat

    def tell(self) -> int:
        return 0

    def seek(self, _: int) -> None:
        self._pieces, self._held = self._begin(), bytearray()

    def read(self, size: int, /) -> bytes:
        held = self._held
        while len(held) < size and (piece := next(self._pieces, None)) is not None:
            held += piece
        data = bytes(held[:size])
        del held[:size]
        return data


def check_mapping(given: Any, what: str) -> dict[str, Any] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"{what} must be a mapping by path, not {type(given).__name__}")
    return {check_path(path): value for path, value in given.items()}


def _content(path: str, content: Any) -> Any:
    if isinstance(content, str):
        return utf8(content, f"the content of {path!r}")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if content is not None and (not hasattr(content, "read") or as_content(content) is not content):
        raise InvalidInputError(
            f"the content of {path!r} must be a str, bytes, a binary file or None, "
            f"not {type(content).__name__}"
        )
    return content


def split_files(given: Any, what: str) -> tuple[dict[str, Any] | None, Archive | None]:
    """What goes in the operation itself, and an archive if the content is large or in files."""
    if (files := check_mapping(given, what)) is None:
        return None, None
    files = {path: _content(path, content) for path, content in files.items()}
    written = {path: content for path, content in files.items() if content is not None}
    opened = {path: file for path, file in written.items() if not isinstance(file, bytes)}
    if not opened and sum(map(len, written.values())) < _INLINE_BYTES:
        return files, None
    starts = {}
    for path, file in opened.items():
        with suppress(AttributeError, OSError):
            if file.seekable():
                starts[path] = file.tell()

    def pieces(path: str) -> Iterator[bytes]:
        content = written[path]
        if path not in opened:
            return (content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
        if path in starts:
            content.seek(starts[path])
        return read_pieces(content)

    def begin() -> Iterator[bytes]:
        return encode_tree((path, FILE, pieces(path)) for path in sorted(written))

    deleted = {path: None for path in files if path not in written}
    return deleted, Archive(begin, len(starts) == len(opened))
