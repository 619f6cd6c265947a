"""Finding the one place at which some content occurs, as agents' edit tools do."""

from collections.abc import Iterator
from itertools import islice

from hropedb.errors import ConflictError, InvalidInputError, NotFoundError
from hropedb.rope.content import Flat, encode
from hropedb.rope.tree import Tree

_WINDOW_BYTES = 4 << 20


def _occurrences(tree: Tree, needle: bytes) -> Iterator[int]:
    """Byte offsets, overlapping ones too."""
    for start in range(0, tree.size_bytes, _WINDOW_BYTES):
        window = tree.read(start, min(start + _WINDOW_BYTES + len(needle) - 1, tree.size_bytes))
        at = -1
        while (at := window.find(needle, at + 1)) >= 0:
            if tree.kind != "tokens" or at % 4 == 0:
                yield start + at


def replace_unique(tree: Tree, old: Flat, new: "Flat | Tree") -> Tree:
    needle = encode(old, tree.kind)
    if not needle:
        raise InvalidInputError("the content to replace is empty")
    found = list(islice(_occurrences(tree, needle), 2))
    if not found:
        raise NotFoundError("the content to replace does not occur")
    if len(found) > 1:
        first, second = map(tree.rank, found)
        raise ConflictError(
            f"the content to replace occurs more than once, first at {first} and {second}: "
            "give more of what is around it"
        )
    return tree.splice(found[0], len(needle), new, "byte")
