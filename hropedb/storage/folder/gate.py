"""A lock that many threads pass at once, and that one can shut to be alone."""

import threading


class Gate:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._inside: set[object] = set()
        self._is_shut = False

    def enter(self, ticket: object) -> None:
        with self._lock:
            while self._is_shut:
                self._changed.wait()
            self._inside.add(ticket)

    def leave(self, ticket: object) -> None:
        """Safe with a ticket that never entered, as after Ctrl-C."""
        self._inside.discard(ticket)
        if self._is_shut:
            with self._lock:
                self._changed.notify_all()

    def shut(self) -> None:
        """Returns once everyone has left. The caller must not be inside."""
        with self._lock:
            self._changed.wait_for(lambda: not self._is_shut)
            self._is_shut = True
        try:
            with self._lock:
                self._changed.wait_for(lambda: not self._inside)
        except BaseException:
            self.open()
            raise

    def open(self) -> None:
        with self._lock:
            self._is_shut = False
            self._changed.notify_all()
