"""Draws the trie of a layout: prompts hang side by side, and shared chunks are bars across them."""

from collections.abc import Hashable, Mapping, Sequence
from heapq import heappop, heappush
from html import escape
from typing import NamedTuple

_MOST_BARS = 5_000
_MOST_COLUMNS = 4_000

Orders = Sequence[Sequence[Hashable]]


class Bar(NamedTuple):
    """A chunk that `width` prompts have behind the same `top` tokens."""

    chunk: Hashable
    left: int
    width: int
    top: int
    height: int


def arrange(orders: Orders, weights: Mapping[Hashable, int]) -> tuple[list[Bar], list[int]]:
    """The widest shared nodes, and the requests from left to right, larger families first."""
    columns = list(range(len(orders)))
    bars: list[Bar] = []
    pending = [(-len(orders), 0, 0, 0)]  # width negated, left, depth in chunks, and in tokens
    while pending and len(bars) < _MOST_BARS:
        negated, left, depth, top = heappop(pending)
        families: dict[tuple[Hashable, ...], list[int]] = {}
        for request in columns[left : left - negated]:
            families.setdefault(tuple(orders[request][depth : depth + 1]), []).append(request)
        for following, members in sorted(families.items(), key=lambda item: -len(item[1])):
            columns[left : left + len(members)] = members
            if following and len(members) > 1 and len(bars) < _MOST_BARS:
                height = weights[following[0]]
                bars.append(Bar(following[0], left, len(members), top, height))
                heappush(pending, (-len(members), left, depth + 1, top + height))
            left += len(members)
    return bars, columns


def draw(orders: Orders, weights: Mapping[Hashable, int], unit: str) -> tuple[str, int]:
    """An SVG element, whose coordinates are requests and tokens, and its height in tokens."""
    bars, columns = arrange(orders, weights)
    step = -(-len(columns) // _MOST_COLUMNS) or 1
    lengths = [sum(weights[chunk] for chunk in orders[request]) for request in columns[::step]]
    depth = max([*lengths, *(bar.top + bar.height for bar in bars), 1])
    outline = "".join(f"V{length}h{step}" for length in lengths)
    shapes = [f'<path class="unshared" d="M0 0{outline}V0z"/>']
    for bar in bars:
        label = f"{bar.chunk}\n{bar.height:,} {unit}, computed once for {bar.width:,} requests"
        shapes.append(
            f'<rect class="{"few" if bar.width < 4 else "some" if bar.width < 16 else "many"}" '
            f'x="{bar.left}" y="{bar.top}" width="{bar.width}" height="{bar.height}">'
            f"<title>{escape(label)}</title></rect>"
        )
    svg = (
        f'<svg id="trie" role="img" aria-label="The trie of the planned prompts" '
        f'viewBox="0 0 {max(len(columns), 1)} {depth}" preserveAspectRatio="none">'
        f"{''.join(shapes)}</svg>"
    )
    return svg, depth
