"""Content of any size, stored a step at a time before the commit that names it."""

from typing import NamedTuple, Self

from hropedb.rope.content import Kind, whole_items
from hropedb.rope.packing import Batch
from hropedb.rope.tree import Builder, Tree
from hropedb.storage.backend import Backend, Writer
from hropedb.storage.nodes import Nodes, Prepared
from hropedb.storage.pins import Pin

STEP_BYTES = 12 << 20


class Staged(NamedTuple):
    """A finished upload. The commit adds the `rest` of its nodes, and checks that the pin held."""

    tree: Tree
    rest: Prepared
    pin: Pin


class Upload:
    """Holds no lock between calls. Close it after the commit, or instead of one."""

    def __init__(self, backend: Backend, nodes: Nodes, kind: Kind) -> None:
        self._backend, self._nodes = backend, nodes
        self._builder = Builder(kind)
        self._pin = Pin(backend)
        self._cut_short = b""
        self._unstaged_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes) -> None:
        """`data` may begin and end inside a character or token."""
        view = memoryview(self._cut_short + data)
        while True:
            piece = view[: max(STEP_BYTES - self._unstaged_bytes, 4)]
            size = whole_items(piece, self._builder.kind)
            if not size:
                break
            self._builder.write(piece[:size])
            view = view[size:]
            self._unstaged_bytes += size
            if self._unstaged_bytes > STEP_BYTES - 4:
                self._stage()
        self._cut_short = bytes(view)

    def _stage(self) -> None:
        batch = Batch()
        roots = self._builder.drain(batch)
        prepared = self._prepare(batch)

        def add(writer: Writer) -> None:
            self._pin.hold(writer, roots)
            self._nodes.add_prepared(writer, prepared)

        self._backend.write(add)
        self._pin.held()
        self._unstaged_bytes = 0

    def _prepare(self, batch: Batch) -> Prepared:
        return self._backend.read(lambda reader: self._nodes.prepare(reader, batch))

    def finish(self) -> Staged:
        tree, batch = self._builder.write(self._cut_short).finish(), Batch()
        batch.add_tree(tree)
        return Staged(tree, self._prepare(batch), self._pin)

    def close(self) -> None:
        self._pin.release()
