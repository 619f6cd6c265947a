"""Reading a range in pieces, each in a short transaction of its own."""

import _thread
import weakref
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial

from hropedb.errors import CorruptionError, NotFoundError, UnavailableError
from hropedb.protocol.service import At, Stream
from hropedb.storage.backend import Backend, Reader, Writer
from hropedb.storage.bulk import read_ahead
from hropedb.storage.nodes import Nodes
from hropedb.storage.pins import Pin
from hropedb.storage.records import Record
from hropedb.versioning.view import View

CHUNK_BYTES = 1 << 20


def open_stream(
    backend: Backend,
    nodes: Nodes,
    at: At,
    start: int,
    stop: int | None,
    unit: str | None,
    path: str | None = None,
) -> Stream:
    """With `path`, the range is of that file of a tree."""

    def begin(reader: Reader) -> tuple[Record, range, bytes]:
        view = View(reader, nodes)
        tree = view.tree(record := view.resolve(at))
        if path is None:
            span = range(*tree.byte_range(start, stop, unit))
        else:
            from hropedb.versioning.trees.reads import file_range

            span = range(*file_range(record, tree, path, start, stop, unit))
        return record, span, tree.read(span.start, min(span.start + CHUNK_BYTES, span.stop))

    record, span, first = backend.read(begin)
    chunks = _Reading(backend, nodes, record).chunks(first, span[len(first) :])
    next(chunks)  # takes the pin now, and makes `close` release it
    return Stream(record, len(span), chunks)


class _Reading:
    def __init__(self, backend: Backend, nodes: Nodes, record: Record) -> None:
        self._backend, self._nodes, self._record = backend, nodes, record
        self._pin = Pin(backend)

    def chunks(self, first: bytes, rest: range) -> Generator[bytes, None, None]:
        is_reachable = weakref.ref(self, lambda _: None)
        try:
            if rest:
                self._hold(is_first=True)
            yield b""
            if first:
                yield first
            for chunk in self._read_chunks(rest):
                yield chunk
                if self._pin.is_due:
                    self._hold(is_first=False)
        finally:
            if is_reachable():
                self._pin.release()
            else:  # the cycle collector found this, perhaps in the middle of a transaction
                with suppress(RuntimeError):  # Python is exiting, and the lease will end the pin
                    _thread.start_new_thread(self._pin.release, ())

    def _read_chunks(self, span: range) -> Iterator[bytes]:
        def read(start: int, stop: int) -> bytes:
            return self._backend.read(partial(self._read, start=start, stop=stop))

        if self._backend.has_bucket:
            for window in read_ahead(read, span):
                yield from (
                    window[at : at + CHUNK_BYTES] for at in range(0, len(window), CHUNK_BYTES)
                )
        else:
            yield from (read(at, min(at + CHUNK_BYTES, span.stop)) for at in span[::CHUNK_BYTES])

    def _check_stored(self, reader: Reader) -> None:
        doc = reader.document(self._record.doc)
        if doc is None or reader.snapshot(doc, self._record.id) is None:
            raise NotFoundError(f"snapshot {self._record.id} was dropped while it was being read")

    def _hold(self, is_first: bool) -> None:
        def hold(writer: Writer) -> None:
            if is_first:
                self._check_stored(writer)
            self._pin.hold(writer, [bytes.fromhex(self._record.fingerprint)])

        if is_first or self._pin.is_held:
            with suppress(UnavailableError):  # a full disk must not stop a read
                self._backend.write(hold)
                self._pin.confirm()

    def _read(self, reader: Reader, start: int, stop: int) -> bytes:
        try:
            return View(reader, self._nodes).tree(self._record).read(start, stop)
        except CorruptionError:
            self._check_stored(reader)
            raise
