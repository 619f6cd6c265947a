"""What is known of a chat's messages beside their content: who wrote each, and on which branch."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hropedb.protocol.lines import StoredTurn, TurnInTree
from hropedb.protocol.times import to_datetime


@dataclass(frozen=True)
class Turn:
    """A message, its index in the chat, and the id and note of the snapshot that wrote it."""

    index: int
    message: dict[str, Any]
    snapshot: str
    time: datetime
    author: str | None
    meta: dict[str, Any]


@dataclass(eq=False)
class TurnTree:
    """A turn, and all that any branch says after it. The root stands before the first turn."""

    turn: Turn | None
    branches: list[str]
    """Those that have this turn, by name."""
    children: list["TurnTree"] = field(default_factory=list, repr=False)
    """The turns that follow it, oldest first. There are several where branches part."""

    @property
    def message(self) -> dict[str, Any] | None:
        """The message of its turn, or None at the root."""
        return self.turn.message if self.turn else None


def public_turn(turn: StoredTurn) -> Turn:
    time, meta = to_datetime(turn.time_us), json.loads(turn.meta)
    return Turn(turn.number, turn.content, turn.snapshot, time, turn.author, meta)


def build_turn_tree(found: list[TurnInTree]) -> TurnTree:
    """`found` has each turn after its parent."""
    root = TurnTree(None, [])
    nodes = [TurnTree(public_turn(each.turn), each.ends) for each in found]
    for each, node in sorted(zip(found, nodes, strict=True), key=lambda pair: pair[0].turn.time_us):
        (root if each.parent is None else nodes[each.parent]).children.append(node)
    for node in (*reversed(nodes), root):
        if len(node.children) == 1 and not node.branches:
            node.branches = node.children[0].branches
        else:
            node.branches = sorted(node.branches + [b for c in node.children for b in c.branches])
    return root
