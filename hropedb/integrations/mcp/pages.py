"""Cutting an answer of any length into pages. Only as much is produced as the page needs."""

import json
from codecs import getincrementaldecoder
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hropedb import InvalidInputError, limits

_MORE = "\n[There is more. Repeat the call with offset={}.]"
_PAGE_BYTES = limits.MCP_ANSWER_BYTES.most - len(_MORE.format(2**64))


def page(pieces: Iterable[bytes], offset: int, if_empty: str) -> str:
    """The text from the byte `offset`, up to a line's end if one is near, and how to go on."""
    data, to_skip = bytearray(), offset
    for piece in pieces:
        data += piece[to_skip : to_skip + _PAGE_BYTES + 1]
        to_skip = max(to_skip - len(piece), 0)
        if len(data) > _PAGE_BYTES:
            break
    if to_skip:
        raise InvalidInputError(f"the offset {offset} is past the end, at {offset - to_skip}")
    if b"\0" in data:
        return "[This is binary content, which can't be shown.]"
    if len(data) <= _PAGE_BYTES:
        return _text(data, True)[0] or f"[{if_empty}]"
    size = data.rfind(b"\n", _PAGE_BYTES // 2, _PAGE_BYTES) + 1 or _PAGE_BYTES
    text, used = _text(data[:size], False)
    return text + _MORE.format(offset + used)


def _text(data: bytearray, is_last: bool) -> tuple[str, int]:
    """With `?` for each byte that is not UTF-8, and how many bytes end a whole character."""
    decoder = getincrementaldecoder("utf-8")("surrogateescape")
    text = decoder.decode(data, is_last).encode(errors="replace")
    return text.decode(), len(text)


def rows(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """A line of JSON each, without empty fields, so that no stored text can pass for a row."""
    for record in records:
        shown = {name: value for name, value in record.items() if value is not None}
        yield json.dumps(shown, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def from_line(pieces: Iterable[bytes], skipped: int) -> Iterator[bytes]:
    """What follows the first `skipped` lines."""
    for piece in pieces:
        if (count := piece.count(b"\n") if skipped else 0) >= skipped:
            yield piece.split(b"\n", skipped)[-1]
        skipped = max(skipped - count, 0)


def clipped(message: str) -> str:
    """An error's message, which may repeat an argument of any length."""
    return message.encode(errors="backslashreplace")[: _PAGE_BYTES // 2].decode(errors="ignore")
