"""Sends recipes to a peer, grouped into requests of bounded size."""

from collections.abc import Callable, Iterable, Iterator

from hropedb.errors import CorruptionError
from hropedb.sync.compare import NewRange
from hropedb.sync.peer import (
    BATCH_BYTES,
    BATCH_PIECES,
    PAGE_ITEMS,
    Copy,
    Peer,
    Piece,
    RecipePart,
)

Read = Callable[[list[tuple[int, int]]], list[bytes]]


class RecipeBatcher:
    """Calls `landed` with each request's parts, once the peer has stored them."""

    def __init__(
        self, peer: Peer, landed: Callable[[list[RecipePart]], None] = lambda _: None
    ) -> None:
        self._peer, self._landed = peer, landed
        self._parts: list[RecipePart] = []
        self._size_bytes = self._pieces = 0

    def add(self, part: RecipePart) -> None:
        self._parts.append(part)
        self._pieces += len(part.pieces)
        self._size_bytes += len(part.doc) + len(part.body) + sum(map(_weight, part.pieces))
        if _is_full(self._size_bytes, self._pieces) or len(self._parts) == PAGE_ITEMS:
            self.flush()

    def add_long(
        self, part: RecipePart, description: Iterable[Copy | NewRange], read: Read
    ) -> None:
        """Sends `part`, with the described content, in as many requests as that takes."""
        start = part.start_bytes
        for run, is_last in _runs(description):
            ranges = [(item.start_bytes, item.size_bytes) for item in run if type(item) is NewRange]
            contents = read(ranges) if ranges else []
            if list(map(len, contents)) != [size for _, size in ranges]:
                raise CorruptionError(f"the content of {part.doc!r} arrived cut short")
            literals = iter(contents)
            pieces: list[Piece] = [p if isinstance(p, Copy) else next(literals) for p in run]
            step = part._replace(start_bytes=start, pieces=pieces)
            self.add(step if is_last else step._replace(snapshot=None, body=b""))
            start += sum(item.size_bytes for item in run)
            self.flush()

    def flush(self) -> None:
        if self._parts:
            parts, self._parts, self._size_bytes, self._pieces = self._parts, [], 0, 0
            self._peer.receive(parts)
            self._landed(parts)


def _weight(piece: Piece | NewRange) -> int:
    """Roughly its size in bytes, once encoded."""
    if isinstance(piece, Copy):
        return 80 + (len(piece.origin.doc.encode()) if piece.origin else 0)
    return len(piece) if isinstance(piece, bytes) else piece.size_bytes


def _is_full(size_bytes: int, pieces: int) -> bool:
    return size_bytes >= BATCH_BYTES or pieces >= BATCH_PIECES


def _runs(description: Iterable[Copy | NewRange]) -> Iterator[tuple[list[Copy | NewRange], bool]]:
    run, size = list[Copy | NewRange](), 0
    for item in description:
        if _is_full(size, len(run)):
            yield run, False
            run, size = [], 0
        run.append(item)
        size += _weight(item)
    yield run, True
