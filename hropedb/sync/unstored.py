"""Hashes content that is in no store, such as a file, into a tree, in bounded memory."""

from collections.abc import Callable, Iterable

from hropedb.rope.content import Kind, whole_items
from hropedb.rope.packing import Batch
from hropedb.rope.tree import Builder, Child, RopeTree
from hropedb.storage.records import pack, unpack
from hropedb.storage.scratch import Scratch
from hropedb.sync.peer import Node


def hash_content(
    pieces: Iterable[bytes], kind: Kind, note: Callable[[Batch], None] = lambda _: None
) -> RopeTree:
    """Returns the root alone. `note` is given each batch of nodes before that is freed."""
    builder, cut_short = Builder(kind), b""
    for piece in pieces:
        data = memoryview(cut_short + piece)
        size = whole_items(data, kind)
        cut_short = bytes(data[size:])
        (batch := Batch()).drain(builder.write(data[:size]))
        note(batch)
    root, batch = builder.write(cut_short).finish(), Batch()
    batch.add_tree(root)
    note(batch)
    return root


class Outline:
    """Remembers a tree's upper levels, about a 600th of its size, and rebuilds the lowest."""

    def __init__(self, scratch: Scratch, kind: Kind, read: Callable[[int, int], bytes]) -> None:
        """`read` takes a start and a size."""
        self._scratch, self._kind, self._read = scratch, kind, read

    def note(self, nodes: Batch) -> None:
        nodes.group_by_level()
        for index in reversed(range(len(nodes))):
            if (node := nodes[index]).level < 2:
                return
            self._scratch.put(node.fingerprint, pack(node.children()))

    def expand(self, nodes: list[Node]) -> Iterable[list[Child]]:
        return map(self._children, nodes)

    def _children(self, node: Node) -> list[Child]:
        if node.level > 1:
            listed = unpack(self._scratch.get(node.fingerprint) or b"", "a temporary file")
            return [Child(*child) for child in listed]
        # A node begins at a cut, so its bytes alone are cut into the same leaves.
        tree = RopeTree.build(self._kind, self._read(node.start_bytes, node.size_bytes))
        return tree.children() or [Child(tree.fingerprint, tree.size_bytes)]
