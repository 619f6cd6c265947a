"""Walking long listings a page at a time, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from hropedb import limits
from hropedb.storage.backend import Reader, Space
from hropedb.storage.records import Document, Move, Ref

T = TypeVar("T")
K = TypeVar("K")

PAGE_SIZE = 1000

Read = Callable[[Callable[[Reader], list[T]]], list[T]]
"""`Backend.read`, for a transaction a page, or `within(reader)`, for one view throughout."""


def end_of_prefix(prefix: str) -> str:
    """Sorts after every name that begins with `prefix`, and before all other later ones."""
    return prefix + "\U0010ffff" * (limits.NAME_BYTES.most // 4 + 1)


def within(reader: Reader) -> Read[T]:
    return lambda work: work(reader)


def pages(
    read: Read[T], fetch: Callable[[Reader, K], list[T]], start: K, key: Callable[[T], K]
) -> Iterator[list[T]]:
    after = start
    while True:
        page = read(lambda reader: fetch(reader, after))  # noqa: B023 (it is called at once)
        if page:
            yield page
        if len(page) < PAGE_SIZE:
            return
        after = key(page[-1])


def _items(found: Iterator[list[T]]) -> Iterator[T]:
    return (item for page in found for item in page)


def documents(read: Read[Document], prefix: str = "") -> Iterator[Document]:
    return _items(
        pages(read, lambda r, at: r.documents(prefix, at, PAGE_SIZE), "", lambda d: d.name)
    )


def refs(read: Read[Ref], doc: Document) -> Iterator[Ref]:
    return _items(pages(read, lambda r, at: r.refs(doc, at, PAGE_SIZE), "", lambda ref: ref.name))


def snapshot_keys(read: Read[str], doc: Document) -> Iterator[list[str]]:
    return pages(read, lambda r, at: r.snapshot_keys(doc, "", at, PAGE_SIZE), "", str)


def moves(read: Read[Move], doc: Document, ref: str) -> Iterator[Move]:
    def fetch(reader: Reader, before: int | None) -> list[Move]:
        return reader.moves(doc, ref, before, PAGE_SIZE)

    return _items(pages(read, fetch, None, lambda move: move.position))


def changes(read: Read[Move], after: int) -> Iterator[list[Move]]:
    return pages(read, lambda r, at: r.changes(at, PAGE_SIZE), after, lambda move: move.position)


def values(read: Read[tuple[bytes, bytes]], space: Space) -> Iterator[list[tuple[bytes, bytes]]]:
    return pages(read, lambda r, at: r.values(space, at, PAGE_SIZE), b"", lambda item: item[0])


def pack_numbers(read: Read[int], loose: bool, after: int = 0) -> Iterator[int]:
    return _items(pages(read, lambda r, at: r.pack_numbers(loose, at, PAGE_SIZE), after, int))
