"""A document as plain dictionaries: what gc should keep, by none of the store's code."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple


class Version(NamedTuple):
    content: object
    parents: tuple
    time: datetime
    day: int


class Moved(NamedTuple):
    snapshot: str | None
    action: str
    is_tag: bool
    day: int
    step: int


class Rule(NamedTuple):
    """Spans are in days."""

    keep_last: int | None = None
    max_age: int | None = None
    max_idle: int | None = None
    undo_window: int | None = None


@dataclass
class Document:
    versions: dict = field(default_factory=dict)
    moves: dict = field(default_factory=dict)  # by ref, oldest first

    def heads(self, is_tag=None):
        last = {ref: moves[-1] for ref, moves in sorted(self.moves.items())}
        return {r: m.snapshot for r, m in last.items() if m.snapshot and is_tag in (None, m.is_tag)}

    def content(self, ref):
        return self.versions[self.heads()[ref]].content

    def move(self, ref, moved):
        self.moves.setdefault(ref, []).append(moved)

    def history(self, snapshot):
        """Newest first."""
        found, waiting = set(), [snapshot]
        while waiting:
            if (at := waiting.pop()) in self.versions and at not in found:
                found.add(at)
                waiting += self.versions[at].parents
        return sorted(found, key=lambda at: self.versions[at].time, reverse=True)

    def collect(self, rule, today, step):
        """Returns how many branches and snapshots went."""
        window = 7 if rule.undo_window is None else rule.undo_window
        idle = [
            ref
            for ref in self.heads(is_tag=False)
            if ref != "main" and rule.max_idle and today - self.moves[ref][-1].day >= rule.max_idle
        ]
        for ref in idle:
            self.move(ref, Moved(None, "delete", False, today, step))
        roots = set(self.heads().values())
        for ref, moves in list(self.moves.items()):
            expired = sum(today - moved.day >= window for moved in moves)
            self.moves[ref] = moves = moves[max(expired - 1, 0) :]
            for before, after in pairwise(moves):
                if after.action in ("reset", "delete"):
                    roots.add(before.snapshot)
            if expired and len(moves) == 1 and not moves[0].snapshot:
                del self.moves[ref]
        kept = set()
        for history in map(self.history, roots):
            kept.update(history[: rule.keep_last or 1])
            if rule.max_age:
                kept.update(at for at in history if today - self.versions[at].day < rule.max_age)
            elif not rule.keep_last:
                kept.update(history)
        dropped = len(self.versions) - len(kept)
        self.versions = {at: version for at, version in self.versions.items() if at in kept}
        return len(idle), dropped
