"""Large reads. They use two threads, and bypass the caches so as not to flush them."""

import threading
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import cast

from hropedb.rope.tree import fill_bytes
from hropedb.storage.ahead import map_ahead
from hropedb.storage.backend import Location, Reader, Search
from hropedb.storage.helper_thread import HelperThread
from hropedb.storage.nodes import Nodes

_WINDOW_BYTES = 1 << 20
_BUCKET_WINDOW_BYTES, _BUCKET_WINDOWS = 4 << 20, 3


class _SharedReader:
    """Puts what a read needs behind a lock, so that two threads can share one transaction."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._lock = reader, threading.Lock()

    def object_of(self, number: int) -> str:
        with self._lock:
            return self._reader.object_of(number)

    def locate(
        self, wanted: bytes, search: Search, held: Collection[int] | None
    ) -> Iterator[Location]:
        with self._lock:
            return iter(list(self._reader.locate(wanted, search, held)))


def read_bulk(reader: Reader, root: bytes, start: int, stop: int) -> bytes:
    shared, size = cast(Reader, _SharedReader(reader)), stop - start

    def read(out: memoryview, part: range) -> None:
        # Caches that hold one window use the same memory again, while the CPU still has it.
        nodes = Nodes(2 * _WINDOW_BYTES, 8 * _WINDOW_BYTES, max_packs=16)
        tree = nodes.source(shared).load(root)
        for at in part[::_WINDOW_BYTES]:
            with out[at : min(at + _WINDOW_BYTES, part.stop)] as window:
                tree.read_into(window, start + at)

    def fill(out: memoryview) -> None:
        with out, HelperThread() as helper:
            list(helper.map(partial(read, out), [range(size // 2), range(size // 2, size)]))

    return fill_bytes(size, fill)


def read_ahead(read: Callable[[int, int], bytes], span: range) -> Iterator[bytes]:
    """For a bucket: reads a span in windows, several at once, and yields them in order."""
    return map_ahead(
        lambda start: read(start, min(start + _BUCKET_WINDOW_BYTES, span.stop)),
        span[::_BUCKET_WINDOW_BYTES],
        _BUCKET_WINDOWS,
    )
