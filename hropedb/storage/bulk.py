"""Large reads. They use two threads, and bypass the caches so as not to flush them."""

import threading
from collections.abc import Collection, Iterator
from functools import partial
from typing import cast

from hropedb.rope.tree import fill_bytes
from hropedb.storage.backend import Location, Reader, Search
from hropedb.storage.helper_thread import HelperThread
from hropedb.storage.nodes import Nodes

_WINDOW_BYTES = 1 << 20


class _SharedReader:
    """Puts `Reader.locate` behind a lock, so that two threads can share one transaction."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._lock = reader, threading.Lock()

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
