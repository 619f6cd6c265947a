"""From users' arguments to the plain data that a service takes."""

from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, signature
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_count, check_key, make_note
from hropedb.protocol.operations import Content, Insert, Readable, Span
from hropedb.protocol.service import Page
from hropedb.rope.content import Value
from hropedb.rope.value import Rope, unwrap
from hropedb.storage.records import Note

C = TypeVar("C", bound=type)
T = TypeVar("T")

Piece: TypeAlias = Value | Rope | Span
Data: TypeAlias = Piece | Readable
Progress: TypeAlias = Callable[[int, int], object]
"""Is told the bytes done, and the bytes in all. The second may grow."""

_FIRST_PAGE, _LARGEST_PAGE = 32, 1000


class HasId(Protocol):
    """A snapshot, of the blocking interface or of the one for asyncio."""

    @property
    def id(self) -> str: ...


class WriteOptions(TypedDict, total=False):
    """What every write takes."""

    expect: str | HasId | None
    """The head that the writer last saw. If the branch has moved, the write changes nothing."""
    author: str | None
    message: str | None
    meta: Mapping[str, Any] | None
    idempotency_key: str | None
    """Makes a repeat of this write, within 24 hours, return the first one's result."""


_OPTION_PARAMETERS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    for name, annotation in WriteOptions.__annotations__.items()
]


def spell_out_options(cls: C) -> C:
    """Makes `help()` show each of the `WriteOptions` as a parameter, in place of `**options`."""
    for method in vars(cls).values():
        if "options" in getattr(method, "__annotations__", ()) and method.__name__[0] != "_":
            declared = signature(method)
            *given, _ = declared.parameters.values()
            method.__signature__ = declared.replace(parameters=[*given, *_OPTION_PARAMETERS])
    return cls


def split_options(
    *,
    expect: Any = None,
    author: Any = None,
    message: Any = None,
    meta: Any = None,
    idempotency_key: Any = None,
    **unknown: Any,
) -> tuple[str | None, Note, str | None]:
    if unknown:
        known = ", ".join(WriteOptions.__annotations__)
        raise TypeError(f"this write takes no {min(unknown)!r}: its options are {known}")
    key = None if idempotency_key is None else check_key(idempotency_key)
    return getattr(expect, "id", expect), make_note(author, message, meta), key


def as_insert(piece: Any) -> Insert:
    return piece if isinstance(piece, Span) else unwrap(piece)


def as_content(data: Any) -> Content:
    if isinstance(data, Rope) or not hasattr(data, "read"):
        return as_insert(data)
    if hasattr(data, "span"):
        raise InvalidInputError("to write a snapshot's content, pass its span()")
    if hasattr(data, "encoding") or hasattr(data, "head"):
        raise InvalidInputError("content must be a value, a span, or a file opened in binary mode")
    file: Readable = data
    return file


def paged(
    fetch: Callable[[str | None, int], Page[T]], limit: int | None = None, cursor: str | None = None
) -> Iterator[T]:
    """Fetches the first page at once, so that a mistake is raised here, and the rest as needed."""
    left = 2**63 if limit is None else check_count(limit, "limit")

    def rest(page: Page[T], left: int, size: int) -> Iterator[T]:
        while True:
            yield from page.items[:left]
            left -= len(page.items)
            if page.cursor is None or left <= 0:
                return
            size = min(4 * size, _LARGEST_PAGE)
            page = fetch(page.cursor, min(size, left))

    size = _FIRST_PAGE if limit is None else min(max(limit, 1), _LARGEST_PAGE)
    return rest(fetch(cursor, size), left, size)
