"""Merges loose packs into compressed ones, on a thread of its own, so that no commit waits for it.

The hashing and compressing happen outside any write transaction. A short one then swaps the packs,
unless another process has been quicker.
"""

import threading
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hropedb import forking
from hropedb.errors import CorruptionError, HropeError, UnavailableError
from hropedb.rope.packing import Batch
from hropedb.storage import blobs, paging
from hropedb.storage.backend import PACKING, Backend, NewPack, Reader, Search, Writer
from hropedb.storage.blobs import ZstdLevel
from hropedb.storage.nodes import Nodes

IN_BACKGROUND = True

_LOOSE_PACKS_LEFT = 128  # a read may have to scan them all
_PACK_BYTES = 192 << 10  # a read that misses the caches decompresses this much
_STEP_PACKS, _STEP_BYTES = 1024, 2 << 20
_SMALL_STEP_BYTES = 16 << 10
_MAX_REQUESTS_WAITING = 3


class _Step(NamedTuple):
    """`packs` can replace the `loose` ones, while those in `relied_on` hold the other nodes."""

    loose: list[int]
    packs: list[NewPack]
    relied_on: set[int]


class Packer:
    """Thread-safe. If a process dies before its packing is done, a later request does it."""

    def __init__(self, backend: Backend, nodes: Nodes) -> None:
        self._backend, self._nodes = backend, nodes
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._requests = 0

    def request(self) -> None:
        """Call it after a commit that wants packing. It waits only if packing is far behind.

        With a bucket it never waits, since packing may be waiting for that.
        """
        with self._lock:
            self._requests += 1
            is_started = IN_BACKGROUND and self._start()
        if not is_started:
            self._pack_most()
        elif self._requests > _MAX_REQUESTS_WAITING and not self._backend.has_bucket:
            self.wait()

    def _start(self) -> bool:
        if not (self._thread and self._thread.is_alive()):
            # Not a daemon, so that a program that ends finishes its packing first.
            self._thread = threading.Thread(target=self._work, name="hropedb packer", daemon=False)
            try:
                self._thread.start()
            except RuntimeError:  # Python is shutting down, or has no thread to give
                return False
        return True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._requests:
                    self._thread = None
                    return
                self._requests = 0
            self._pack_most()

    def wait(self) -> None:
        """Returns once the packing that has been asked for is done."""
        if (thread := self._thread) and thread.is_alive():
            thread.join()

    def _pack_most(self) -> None:
        def has_many(reader: Reader) -> bool:
            return len(reader.pack_numbers(True, 0, _LOOSE_PACKS_LEFT)) == _LOOSE_PACKS_LEFT

        with suppress(HropeError, MemoryError):  # the commit has landed, whatever happens here
            is_due = True
            while is_due and self.pack_oldest():
                is_due = self._backend.peek(has_many)

    def pack_all(self) -> None:
        """Packs those that are loose now, in the caller's thread."""
        self.wait()
        newest = max(paging.pack_numbers(self._backend.read, loose=True), default=0)

        def pack_in_steps(step_bytes: int) -> None:
            while (oldest := self.pack_oldest(step_bytes)) and oldest[-1] < newest:
                pass

        try:
            pack_in_steps(_STEP_BYTES)
        except UnavailableError:  # on a full disk, each small step makes room for the next
            pack_in_steps(_SMALL_STEP_BYTES)

    def pack_oldest(self, step_bytes: int = _STEP_BYTES) -> list[int]:
        """One bounded step. Returns the numbers of the loose packs that it merged."""
        loose = self._backend.read(partial(_read_oldest, max_bytes=step_bytes))
        step = self._prepare(loose, self._backend.read)
        return self._backend.write(partial(self._swap, step=step), [PACKING]) if step.loose else []

    def _prepare(self, loose: dict[int, bytes], read: paging.Read[tuple[Batch, set[int]]]) -> _Step:
        batch = Batch()
        for blob in loose.values():
            with suppress(CorruptionError):
                batch.add_pack(blobs.decode(blob))
        [(fresh, relied_on)] = read(lambda r: [self._nodes.without_stored(r, batch, Search.PACKED)])
        # A damaged one is kept under another number, for verify to name and gc to judge.
        packs = [NewPack(blob, b"", False) for blob in loose.values() if not blobs.is_intact(blob)]
        for body, fingerprints in fresh.bodies(_PACK_BYTES):
            packs.append(NewPack(blobs.encode(body, ZstdLevel.MEDIUM), fingerprints, False))
        return _Step(list(loose), packs, relied_on)

    def _swap(self, writer: Writer, step: _Step) -> list[int]:
        if not writer.has_packs({*step.loose, *step.relied_on}):  # gc or another packer came first
            step = self._prepare(_read_oldest(writer, _STEP_BYTES), paging.within(writer))
        for number in step.loose:
            writer.drop_pack(number, None)
        writer.add_packs(step.packs)
        return step.loose


def _read_oldest(reader: Reader, max_bytes: int) -> dict[int, bytes]:
    found, size_bytes = {}, 0
    for number in reader.pack_numbers(True, 0, _STEP_PACKS):
        if (blob := reader.pack(number)) is not None:
            found[number] = blob
            if (size_bytes := size_bytes + len(blob)) > max_bytes:
                break
    return found
