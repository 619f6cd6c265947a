"""From any record to one line."""

from typing import Any

import msgpack

_ESCAPE, _ESCAPED_ESCAPE, _ESCAPED_NEWLINE = b"\xc1", b"\xc1\x00", b"\xc1\x01"


def to_line(record: object) -> bytes:
    """Each byte is escaped alone, so what records have in common their lines have too."""
    data: bytes = msgpack.packb(record, unicode_errors="surrogatepass")
    return data.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(b"\n", _ESCAPED_NEWLINE) + b"\n"


def from_line(line: bytes) -> Any:
    data = line.replace(_ESCAPED_NEWLINE, b"\n").replace(_ESCAPED_ESCAPE, _ESCAPE)
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass")


def from_lines(lines: bytes) -> list[Any]:
    return list(map(from_line, lines.split(b"\n")[:-1]))
