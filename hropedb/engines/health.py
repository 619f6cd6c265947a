"""A replica's health, judged by how its requests end. The gateway and `run` both go by it."""

import time
from dataclasses import dataclass

_REST_SECONDS = 5
_LONGEST_REST_SECONDS = 60
_DOUBTS_PER_FAILURE = 3


@dataclass
class Health:
    """Whether to pass a replica over, and how much busier than it looks to take it to be.

    A replica that fails at once never has work in progress, so load alone would send it everything.
    """

    is_healthy: bool = True
    """False from a failure until the next success."""
    _rests: int = 0
    _rest_ends: float = 0.0
    _doubts: int = 0
    _refusals: int = 0
    _refusals_end: float = 0.0

    def succeeded(self) -> None:
        self.is_healthy = True
        self._rests = self._doubts = self._refusals = 0
        self._rest_ends = 0.0

    def refused(self) -> None:
        """It turned a request down, as a sound replica does with a bad one, or when it is full."""
        self._refusals += 1
        self._refusals_end = time.monotonic() + _REST_SECONDS

    def doubted(self) -> None:
        """A request ended badly, through its own fault or the replica's. Several make a failure."""
        self.refused()
        self._doubts += 1
        if self._doubts >= _DOUBTS_PER_FAILURE or not self.is_healthy:
            self.failed()

    def failed(self) -> None:
        """The fault was the replica's. It rests, and twice as long if it fails again afterwards."""
        self.is_healthy = False
        if (now := time.monotonic()) >= self._rest_ends:
            self._rest_ends = now + min(_REST_SECONDS << self._rests, _LONGEST_REST_SECONDS)
            self._rests = min(self._rests + 1, 8)

    def is_passed_over(self, in_flight: int) -> bool:
        """After its rest it gets one request at a time, until one succeeds."""
        return not self.is_healthy and (in_flight > 0 or time.monotonic() < self._rest_ends)

    def load(self, in_flight: int) -> int:
        """Refusals in a row count as requests in progress, until a few seconds after the last."""
        return in_flight + (self._refusals if time.monotonic() < self._refusals_end else 0)
