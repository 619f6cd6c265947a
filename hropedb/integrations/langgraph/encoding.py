"""From any string to a part of a name, and from any record to one line."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import quote

import msgpack

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f%/\ud800-\udfff]|^\.")
_LONGEST_SEGMENT_BYTES = 240
_ESCAPE, _ESCAPED_ESCAPE, _ESCAPED_NEWLINE = b"\xc1", b"\xc1\x00", b"\xc1\x01"


@lru_cache(1024)
def segment(text: str) -> str:
    """Readable, and different for different strings. A long one ends in its hash."""
    escaped = _UNFIT.sub(
        lambda found: quote(found[0], safe="", errors="surrogatepass").replace(".", "%2E"), text
    )
    if len(data := escaped.encode()) > _LONGEST_SEGMENT_BYTES:
        return f"{escaped[:32]}%%{sha256(data).hexdigest()}"
    return escaped or "%"


def to_line(record: object) -> bytes:
    """Each byte is escaped alone, so what records have in common their lines have too."""
    data: bytes = msgpack.packb(record, unicode_errors="surrogatepass")
    return data.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(b"\n", _ESCAPED_NEWLINE) + b"\n"


def from_line(line: bytes) -> Any:
    data = line.replace(_ESCAPED_NEWLINE, b"\n").replace(_ESCAPED_ESCAPE, _ESCAPE)
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass")


def from_lines(lines: bytes) -> list[Any]:
    return list(map(from_line, lines.split(b"\n")[:-1]))
