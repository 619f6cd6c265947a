"""How often each access token may call. A server's workers share one allowance for each.

A token's whole state is one time: when its requests so far would have been due, had they come
evenly. A request passes unless that is more than a second ahead (the generic cell rate algorithm).
"""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hropedb.errors import LimitError
from hropedb_server import metrics
from hropedb_server.auth.tokens import Token
from hropedb_server.problems import with_status

_SECOND_NS = 10**9


class Rates:
    """For the event loop's thread."""

    def __init__(self) -> None:
        self._shared_folder = os.environ.get(metrics.SHARED_FOLDER)
        self._own: dict[str, bytearray] = {}

    @contextmanager
    def _state(self, token: Token) -> Iterator[bytearray]:
        if not self._shared_folder:
            yield self._own.setdefault(token.id, bytearray())
            return
        file = os.open(Path(self._shared_folder, f"{token.id}.rate"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield (state := bytearray(os.read(file, 8)))
            os.pwrite(file, state, 0)
        finally:
            os.close(file)

    def admit(self, token: Token) -> None:
        """Counts a request, or refuses it. One that is refused does not count."""
        if token.max_rate is None:
            return
        step_ns = int(_SECOND_NS / token.max_rate)
        burst_ns = max(step_ns, _SECOND_NS)
        with self._state(token) as state:
            now_ns = time.monotonic_ns()
            ahead_ns = int.from_bytes(state) - now_ns
            if not 0 <= ahead_ns <= burst_ns:  # it was idle, or its rate has been raised
                ahead_ns = 0
            if (wait_ns := ahead_ns + step_ns - burst_ns) <= 0:
                state[:] = (now_ns + ahead_ns + step_ns).to_bytes(8)
                return
        seconds = math.ceil(wait_ns / _SECOND_NS)
        refusal = LimitError(
            f"the token's max_rate is {token.max_rate:g} requests a second: "
            f"try again in {seconds} s"
        )
        raise with_status(refusal, 429, {"retry-after": str(seconds)})
