"""The geometry of the console's charts. A template draws them."""

from collections.abc import Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 1000, 100
"""The SVG is stretched to fit the page, and its labels stand outside it."""


class Bar(NamedTuple):
    x: float
    width: float
    height: float


def line(shares: Sequence[float | None]) -> str:
    """A path through shares from 0 to 1, which passes over the steps that have none."""
    step = WIDTH / len(shares)
    points = [
        f"{(at + 0.5) * step:.0f} {HEIGHT * (1 - min(share, 1)):.1f}"
        for at, share in enumerate(shares)
        if share is not None
    ]
    dash = f"m{-step / 3:.0f} 0h{step * 2 / 3:.0f}" * (len(points) == 1)  # or it would not show
    return f"M{'L'.join(points)}{dash}" if points else ""


def bars(values: Sequence[float]) -> list[Bar]:
    step, most = WIDTH / len(values), max(values) or 1
    return [
        Bar(round((at + 0.15) * step), round(0.7 * step), round(HEIGHT * value / most, 1))
        for at, value in enumerate(values)
    ]
