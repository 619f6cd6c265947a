"""Where to mark prompts for hosted APIs, which cache only at the marks that a request carries.

A later request can read a prefix only if an earlier one marked exactly its end, and a write costs
a quarter more than plain input. So a request marks the deepest prefix that it can read, and the
deeper points at which requests still to come will leave its path. It never pays to write more.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

MARKS_PER_REQUEST = 4

Block = tuple[Hashable, int]
"""What identifies a block of a prompt, and its tokens."""


def choose_marks(
    prompts: Iterable[Sequence[Block]], min_tokens: int, min_readers: int = 1
) -> list[list[int]]:
    """For each prompt, in the order given, the indices of the blocks to mark.

    A prefix is written only if `min_readers` later prompts have it.
    """
    nodes: dict[tuple[int, Hashable], int] = {}  # the trie: (parent, block) to child; 0 is the root
    depth_tokens = [0]
    paths = []
    for blocks in prompts:
        path = [0]
        for name, tokens in blocks:
            path.append(nodes.setdefault((path[-1], name), len(nodes) + 1))
            if path[-1] == len(depth_tokens):
                depth_tokens.append(depth_tokens[path[-2]] + tokens)
        paths.append(path[1:])

    to_come = Counter(node for path in paths for node in path)
    written: set[int] = set()
    marks = []
    for path in paths:
        to_come.subtract(path)
        read = [i for i, node in enumerate(path) if node in written][-1:]
        read_tokens = depth_tokens[path[read[0]]] if read else 0
        gains = {}
        for i in range(read[0] + 1 if read else 0, len(path)):
            leaving = to_come[path[i]] - (to_come[path[i + 1]] if i + 1 < len(path) else 0)
            if leaving and to_come[path[i]] >= min_readers and depth_tokens[path[i]] >= min_tokens:
                gains[i] = leaving * (depth_tokens[path[i]] - read_tokens)
        writes = sorted(gains, key=gains.__getitem__, reverse=True)[: MARKS_PER_REQUEST - len(read)]
        written.update(path[i] for i in writes)
        marks.append(sorted(read + writes))
    return marks
