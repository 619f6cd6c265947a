"""Stores large content in several transactions, before the commit that refers to it."""

import threading
from collections import deque
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, Self

from hropedb.rope.content import Kind, whole_items
from hropedb.rope.packing import Batch
from hropedb.rope.tree import Builder, RopeTree
from hropedb.storage import ahead
from hropedb.storage.backend import Backend, Writer
from hropedb.storage.helper_thread import HelperThread
from hropedb.storage.nodes import Nodes, Prepared, shelve
from hropedb.storage.pins import Pin

STEP_BYTES = 12 << 20
"""Content for each transaction."""
_PARTS = 6
"""A step is prepared in parts, so that one is compressed while the next is hashed."""
_STEPS_UNDER_WAY = 2
"""With a bucket, so many steps are being stored while the next is prepared."""
_spare_steps = threading.Semaphore(4)
"""For all uploads together, since each such step holds three times its size in memory."""


class Staged(NamedTuple):
    """A finished upload. The commit adds the `rest` of its nodes, and checks that the pin held."""

    tree: RopeTree
    rest: list[Prepared]
    pin: Pin


class Upload:
    """Holds no lock between calls. Close it after the commit, or instead of one."""

    def __init__(self, backend: Backend, nodes: Nodes, kind: Kind) -> None:
        self._backend, self._nodes = backend, nodes
        self._builder = Builder(kind)
        self._pin = Pin(backend)
        self._cut_short = b""
        self._helper = HelperThread()
        self._step = Batch()
        self._parts: list[Prepared] = []
        self._roots: list[bytes] = []
        self._unprepared_bytes = 0
        self._storing = deque[Future[None]]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes) -> None:
        """`data` may begin and end inside a character or token."""
        view = memoryview(self._cut_short + data)
        part_bytes = STEP_BYTES // _PARTS
        while True:
            piece = view[: max(part_bytes - self._unprepared_bytes, 4)]
            size = whole_items(piece, self._builder.kind)
            if not size:
                break
            self._builder.write(piece[:size])
            view = view[size:]
            self._unprepared_bytes += size
            if self._unprepared_bytes > part_bytes - 4:
                self._drain()
        self._cut_short = bytes(view)

    def _drain(self) -> None:
        known, earlier_roots = len(self._step), self._roots
        self._roots = self._step.drain(self._builder)
        newest = self._prepare(known)
        if len(self._parts) == _PARTS:  # these are stored while the newest is compressed
            self._start_storing(self._take_parts(), earlier_roots)
            self._step.extend(newest.batch)
        self._parts.append(newest)

    def _prepare(self, start: int) -> Prepared:
        """Looks for duplicates among the step's nodes from `start` on, and compresses the rest."""
        part = self._step.select(bytes(start) + b"\1" * (len(self._step) - start))
        self._unprepared_bytes = 0
        return self._backend.read(partial(self._nodes.prepare, batch=part, each=self._helper.map))

    def _take_parts(self) -> list[Prepared]:
        """Waits for the compressing, so that no transaction has to."""
        parts, self._parts, self._step = self._parts, [], Batch()
        return [part._replace(packs=list(part.packs)) for part in parts]

    def _start_storing(self, parts: list[Prepared], roots: list[bytes]) -> None:
        """Objects are written side by side, and their rows in order, as the pin needs."""
        if not self._backend.has_bucket:
            self._store(parts, roots)
            return
        self._wait_for_steps(_STEPS_UNDER_WAY - 1)
        earlier = list(self._storing)

        def store() -> None:
            shelved = self._backend.peek(partial(shelve, parts=parts))
            for step in earlier:
                step.result()
            self._store(shelved, roots)

        if _spare_steps.acquire(blocking=False):
            self._storing.append(step := ahead.start(store))
            step.add_done_callback(lambda _: _spare_steps.release())
        else:
            store()

    def _wait_for_steps(self, left: int) -> None:
        while len(self._storing) > left:
            self._storing[0].result()
            self._storing.popleft()

    def _store(self, parts: list[Prepared], roots: list[bytes]) -> None:
        def add(writer: Writer) -> None:
            self._pin.hold(writer, roots)
            self._nodes.add_prepared(writer, parts)

        self._backend.write(add)
        self._pin.confirm()

    def finish(self) -> Staged:
        tree, known = self._builder.write(self._cut_short).finish(), len(self._step)
        self._step.add_tree(tree)
        self._parts.append(self._prepare(known))
        rest = self._backend.peek(partial(shelve, parts=self._take_parts()))
        self._wait_for_steps(0)
        return Staged(tree, rest, self._pin)

    def flush(self, staged: Staged) -> Staged:
        """Stores the rest of what `finish` gave, so that none of its nodes stays in memory."""
        root = staged.tree.fingerprint
        self._store(staged.rest, [root])
        tree = self._backend.read(lambda reader: self._nodes.source(reader).load(root))
        return Staged(tree, [], self._pin)

    def close(self) -> None:
        self._helper.close()
        wait(self._storing)
        self._pin.release()
