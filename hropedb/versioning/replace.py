"""Replaces the only occurrence of some content, as agents' edit tools do."""

from itertools import islice

from hropedb.errors import ConflictError, InvalidInputError, NotFoundError
from hropedb.rope.content import Flat, encode
from hropedb.rope.tree import RopeTree


def replace_unique(tree: RopeTree, old: Flat, new: "Flat | RopeTree") -> RopeTree:
    needle = encode(old, tree.kind)
    if not needle:
        raise InvalidInputError("the content to replace is empty")
    found = list(islice(tree.occurrences(needle), 2))
    if not found:
        raise NotFoundError("the content to replace does not occur")
    if len(found) > 1:
        first, second = map(tree.rank, found)
        raise ConflictError(
            f"the content to replace occurs more than once, first at {first} and {second}: "
            "give more of what is around it"
        )
    return tree.splice(found[0], len(needle), new, "byte")
