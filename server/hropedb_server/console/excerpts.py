"""As much of some content as one page shows."""

from typing import NamedTuple

from hropedb.rope.content import decode
from hropedb.rope.tree import RopeTree

PAGE_LINES, PAGE_BYTES = 500, 256 << 10
_TOKENS_A_LINE = 16


class Excerpt(NamedTuple):
    """Lines from `start` on, of `total`. `is_cut` says that its only line is too long to show."""

    start: int
    total: int
    data: bytes
    lines: list[str]
    is_cut: bool = False

    @property
    def stop(self) -> int:
        return self.start + len(self.lines)

    @property
    def is_binary(self) -> bool:
        return not self.lines and bool(self.data)


def excerpt(tree: RopeTree, start: int, most_lines: int = PAGE_LINES) -> Excerpt:
    if tree.kind == "tokens":
        return _of_tokens(tree, start)
    total = tree.measure("line")
    start = min(start, max(total - 1, 0))
    first, last = tree.byte_range(start, min(start + most_lines, total), "line")
    data = tree.read(first, min(last, first + PAGE_BYTES))
    if tree.kind == "bytes" and b"\0" in data:
        return Excerpt(start, total, data, [])
    whole = data if first + len(data) == last else data[: data.rfind(b"\n") + 1]
    text = (whole or data).decode(errors="replace").removesuffix("\n")
    lines = [line.removesuffix("\r") for line in text.split("\n")] if data else []
    return Excerpt(start, total, whole, lines, is_cut=bool(data and not whole))


def _of_tokens(tree: RopeTree, start: int) -> Excerpt:
    count, step = tree.measure(), _TOKENS_A_LINE
    span = min(start * step, count), min((start + PAGE_LINES) * step, count)
    ids = decode(tree.read(*tree.byte_range(*span, None)), "tokens")
    lines = [" ".join(map(str, ids[at : at + step])) for at in range(0, len(ids), step)]
    return Excerpt(start, -(-count // step), b"", lines)
