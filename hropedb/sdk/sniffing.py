"""Telling a file of text from any other."""

import codecs
from typing import IO

from hropedb.rope.content import Kind

_PIECE_BYTES = 1 << 20


def sniff_kind(file: IO[bytes]) -> Kind:
    """Text, if all that is left of the file is UTF-8 with no NUL. It is put back where it was."""
    start, decoder = file.tell(), codecs.getincrementaldecoder("utf-8")()
    try:
        while piece := file.read(_PIECE_BYTES):
            if b"\0" in piece:
                return "bytes"
            decoder.decode(piece)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return "bytes"
    finally:
        file.seek(start)
    return "text"
