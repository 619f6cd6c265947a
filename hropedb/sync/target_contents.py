"""An index of the content that a sync's target is known to have, under any name."""

import heapq
from collections import deque

from hropedb.rope.content import Kind
from hropedb.storage.records import Record
from hropedb.sync.compare import SeenNodes
from hropedb.sync.peer import PAGE_ITEMS, Head, Peer, SnapshotName

_MAX_ROOTS = 100_000
_MAX_LARGE = 10_000
_LARGE_BYTES = 64 << 10
_SMALLEST_BYTES = 128  # anything less costs less to send than to name
_BYTES_PER_HEAD = 4096


class TargetContents:
    """gc may make it stale. The target then refuses a recipe, and the sync retries without it."""

    def __init__(self, target: Peer) -> None:
        self._target = target
        self._roots: dict[bytes, SnapshotName] = {}
        self._large: deque[tuple[SnapshotName, Kind | None, int]] = deque(maxlen=_MAX_LARGE)
        self._cursor: tuple[str, str] | None = ("", "")
        self._allowed_heads = self._listed = 0
        self.seen = SeenNodes()

    def note(
        self, origin: SnapshotName, kind: Kind | None, fingerprint: bytes, size_bytes: int
    ) -> None:
        if size_bytes >= _SMALLEST_BYTES and fingerprint not in self._roots:
            if len(self._roots) == _MAX_ROOTS:
                self._roots.clear()
            self._roots[fingerprint] = origin
            if size_bytes >= _LARGE_BYTES:
                self._large.append((origin, kind, size_bytes))

    def note_heads(self, heads: list[Head]) -> None:
        for head in heads:
            self.note(head.origin, head.kind, head.fingerprint, head.size_bytes)

    def list_more_heads(self, unknown_bytes: int) -> None:
        """Lists more of the target's heads, at a small share of the cost of sending that much."""
        self._allowed_heads += unknown_bytes // _BYTES_PER_HEAD
        while self._cursor and self._listed + 16 <= min(self._allowed_heads, _MAX_ROOTS):
            heads, self._cursor = self._target.heads("", self._cursor)
            self._listed += PAGE_ITEMS
            self.note_heads(heads)

    def equal_to(self, record: Record) -> SnapshotName | None:
        return self._roots.get(bytes.fromhex(record.fingerprint))

    def similar_to(self, record: Record, is_absent: set[SnapshotName]) -> list[SnapshotName]:
        """Up to three large snapshots of the target that are nearest in size, as likely bases."""
        likely = [
            (abs(size - record.size_bytes), origin)
            for origin, kind, size in self._large
            if kind == record.kind and origin not in is_absent
        ]
        return [origin for _, origin in heapq.nsmallest(3, likely)]
