"""What a push or a pull did."""

from dataclasses import dataclass
from typing import NamedTuple


class Refusal(NamedTuple):
    """A branch or tag that was left as it is in the target."""

    doc: str
    ref: str
    reason: str

    def __str__(self) -> str:
        return f"{self.ref!r} of {self.doc!r} {self.reason}"


@dataclass(frozen=True)
class SyncReport:
    """What a push or pull did. `created`, `advanced` and `unchanged` count branches and tags."""

    created: int
    """Branches and tags that the target did not have."""
    advanced: int
    """Branches that moved forward."""
    unchanged: int
    """Branches and tags that the target already had, there or further on."""
    snapshots: int
    sent_bytes: int
    """Content that travelled, before compression."""
    reused_bytes: int
    """Content of those snapshots that the target already had."""
    refused: list[Refusal]
