"""Content, tokens and edits, from users' files and arguments."""

import json
import os
import re
from array import array
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.rope.content import Kind, Value
from hropedb.sdk.sniffing import sniff_kind
from hropedb.workload.source import SPOOL_BYTES, Source, open_binary

_WORDS = re.compile(r"[\[\]]|[^\s,;\[\]]+")
_LARGEST_TOKEN = 2**32 - 1


@contextmanager
def open_content(
    path: str, kind: Kind | None, raw: bool = False, encoding: str | None = None
) -> Iterator[tuple[Any, Kind]]:
    """A binary file or an array of tokens, and its kind: the one given, or else what it seems.

    Given an `encoding`, the file is text, and is converted to UTF-8.
    """
    if kind == "tokens" and not raw:
        source = Source(path, encoding)
        yield parse_tokens(source, source.name), kind
    elif encoding is None:
        with open_binary(path, seekable=True) as file:
            yield file, kind or sniff_kind(file)
    elif kind in (None, "text"):
        with SpooledTemporaryFile(SPOOL_BYTES) as converted:
            for line in Source(path, encoding):
                converted.write(line.encode(errors="surrogatepass"))
            converted.seek(0)
            yield converted, "text"
    else:
        raise InvalidInputError("--encoding is for text, and these bytes are stored as they are")


def parse_tokens(lines: Iterable[str], name: str) -> "array[int]":
    """One JSON array, or numbers between commas, spaces or line ends."""
    tokens, depth, has_closed = array("I"), 0, False
    for number, line in enumerate(lines, 1):
        for found in _WORDS.finditer(line):
            word = found[0].removesuffix(".0")  # as data frames write whole numbers
            if word == "]" and depth:
                depth, has_closed = depth - 1, True
            elif has_closed or (word == "[" and tokens):
                raise InvalidInputError(f"{name}:{number}: a document is one list of tokens")
            elif word == "[":
                depth += 1
            elif (
                word.isascii() and word.isdigit() and len(word) < 20 and int(word) <= _LARGEST_TOKEN
            ):
                tokens.append(int(word))
            else:
                raise InvalidInputError(
                    f"{name}:{number}: {word[:40]!r} is not a token id, from 0 to {_LARGEST_TOKEN}"
                )
    if depth:
        raise InvalidInputError(f"{name}: the list of tokens is cut short")
    return tokens


def from_argument(text: str, kind: Kind, flag: str) -> Value:
    return parse_tokens([text], flag) if kind == "tokens" else os.fsencode(text)


def read_edits(
    path: str, kind: Kind, encoding: str | None
) -> tuple[list[tuple[int, int, Value]], Any]:
    """The edits, and their unit if the file names one."""
    source = Source(path, encoding)
    text = "".join(source)
    try:
        body = json.loads(text)
    except json.JSONDecodeError as error:
        raise source.error(error.lineno, f"malformed JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise source.error(1, "the JSON is nested too deeply, or has too long a number") from None
    if not isinstance(body, dict):
        body = {"edits": body}
    if not isinstance(body.get("edits"), list) or body.keys() - {"edits", "unit"}:
        raise source.error(1, 'expected a list of edits, or {"edits": [...], "unit": ...}')
    edits = [
        _edit(edit, kind, f"{source.name}: edit {index}")
        for index, edit in enumerate(body["edits"])
    ]
    return edits, body.get("unit")


def _edit(edit: Any, kind: Kind, where: str) -> tuple[int, int, Value]:
    if isinstance(edit, dict) and edit.keys() <= {"offset", "delete", "insert"}:
        edit = [edit.get("offset"), edit.get("delete", 0), edit.get("insert", "")]
    match edit:
        case [offset, delete, _] if type(offset) is not int or type(delete) is not int:
            raise InvalidInputError(f"{where}: offset and delete must be integers")
        case [offset, delete, str(text)] if kind == "bytes":
            return offset, delete, text.encode(errors="surrogatepass")
        case [offset, delete, str() | list() as insert]:
            return offset, delete, insert
        case [offset, delete, {"base64": str(encoded)}]:
            try:
                return offset, delete, b64decode(encoded, validate=True)
            except ValueError:
                raise InvalidInputError(f"{where}: the insert is not base64") from None
    raise InvalidInputError(
        f"{where}: expected [offset, delete, insert], or an object of those three, "
        'whose insert is a string, a list of tokens or {"base64": ...}'
    )
