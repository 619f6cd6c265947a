"""A lock that many threads pass at once, and that one can shut to be alone."""

import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.0005


class Gate:
    """Each change of state is one call into C, so Ctrl-C can't leave it half made."""

    def __init__(self) -> None:
        self.door = threading.RLock()
        """Whoever holds this keeps the gate from being shut, and newcomers out."""
        self._inside: set[object] = set()
        self.leave = self._inside.discard
        """Safe with a ticket that never entered."""

    def enter(self, ticket: object) -> None:
        with self.door:
            self._inside.add(ticket)

    def alone(self, work: Callable[[], object]) -> None:
        """Runs `work` once everyone has left. The caller must not be inside."""
        with self.door:
            while self._inside:
                time.sleep(_POLL_SECONDS)
            work()

    def shut(self) -> None:
        self.alone(self.door.acquire)

    def open(self) -> None:
        self.door.release()
