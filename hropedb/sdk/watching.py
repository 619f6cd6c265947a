"""Following the change log."""

import time
import warnings
from collections.abc import Iterator

from hropedb import limits
from hropedb.errors import ConflictError, InvalidInputError
from hropedb.protocol.service import Service
from hropedb.sdk.snapshot import Move, public_move

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.2
_MISSED_PURGE = (
    "documents were purged after position {}, and the log no longer has their names: "
    "compare any copy that you keep with docs()"
)


def changes(service: Service, prefix: str, after: int, attrs: bool) -> Iterator[Move]:
    is_from_start = after == 0
    while True:
        moves, position, missed_purge = service.changes(
            prefix, after, limits.PAGE_ITEMS.most, attrs
        )
        if missed_purge and not is_from_start:
            warnings.warn(_MISSED_PURGE.format(after), stacklevel=2)
        yield from map(public_move, moves)
        if position == after:
            return
        after = position


class Watch:
    """An iterator of changes. `take`, `pause_seconds` and `fetch` are its steps, for asyncio."""

    def __init__(
        self, service: Service, prefix: str, after: int | None, timeout: float | None
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise InvalidInputError(f"timeout must be 0 or more seconds, not {timeout!r}")
        self._service, self._prefix, self._timeout = service, prefix, timeout
        end = service.changes(prefix, None, 1).position
        self.position: int = end if after is None else after
        """Every change up to here has been given. It also passes changes under other prefixes."""
        self._holds_nothing_before = end if after == 0 else 0
        self._waiting: list[Move] = []
        self._read_to, self._is_at_end = self.position, False
        self._last_change_at = time.monotonic()

    def fetch(self) -> None:
        """Reads on in the log, once all that was fetched has been taken."""
        after = self._read_to
        found = self._service.changes(self._prefix, after, limits.PAGE_ITEMS.most, True)
        if found.missed_purge and after >= self._holds_nothing_before:
            raise ConflictError(_MISSED_PURGE.format(after))
        self._waiting = list(map(public_move, reversed(found.items)))
        self._read_to, self._is_at_end = found.position, found.position == after

    def take(self) -> Move | None:
        """The next change, if it has been fetched already."""
        move = self._waiting.pop() if self._waiting else None
        self.position = move.position if move and self._waiting else self._read_to
        if move:
            self._last_change_at = time.monotonic()
        return move

    def pause_seconds(self) -> float | None:
        """How long to wait before the next fetch: longer while it's quiet. None at timeout."""
        quiet_seconds = time.monotonic() - self._last_change_at
        if self._timeout is not None and quiet_seconds >= self._timeout and self._is_at_end:
            return None
        pause = min(max(quiet_seconds / 4, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        return pause if self._is_at_end else 0

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> Move:
        while (move := self.take()) is None:
            if (pause := self.pause_seconds()) is None:
                raise StopIteration
            time.sleep(pause)
            self.fetch()
        return move
