"""A lock that many threads hold shared, or one holds exclusively."""

import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.0005


class SharedLock:
    """A readers-writer lock. Each step is one call into C, so Ctrl-C can't leave it half done."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        """While this is held, no other thread can take the lock, shared or exclusive."""
        self._holders: set[object] = set()
        self.release_shared = self._holders.discard
        """Does nothing for a holder that never acquired the lock."""

    def acquire_shared(self, holder: object) -> None:
        with self.mutex:
            self._holders.add(holder)

    def run_exclusive(self, work: Callable[[], object]) -> None:
        """Runs `work` once every shared holder has released. The caller must not be one."""
        with self.mutex:
            while self._holders:
                time.sleep(_POLL_SECONDS)
            work()

    def acquire_exclusive(self) -> None:
        self.run_exclusive(self.mutex.acquire)

    def release_exclusive(self) -> None:
        self.mutex.release()
