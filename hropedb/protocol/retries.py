"""What every HTTP client here shares: when to try again, and which hosts no proxy can reach."""

import ipaddress
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from hropedb.errors import UnavailableError

T = TypeVar("T")

_backoff = tenacity.wait_random_exponential(multiplier=0.02, min=0.01, max=4)


class TransientError(UnavailableError):
    """The work was not done, or is safe to repeat. `retry_after` is the header of that name."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.wait_seconds = float(retry_after) if retry_after.isdecimal() else 0.0


def retry(attempt: Callable[[], T], patience_seconds: Callable[[TransientError], float]) -> T:
    """Calls `attempt` until it raises no `TransientError`, with growing pauses in between.

    Raises the last one when the next pause would end over `patience_seconds` after the first.
    """
    try:
        return attempt()  # setting up the retries would be a tenth of a small request's CPU
    except TransientError as error:
        failures = [error]
    first_failure = 0.0

    def replay_then_attempt() -> T:
        if failures:
            raise failures.pop()
        return attempt()

    def pause(state: tenacity.RetryCallState) -> float:
        return _failure(state).wait_seconds + _backoff(state)

    def is_hopeless(state: tenacity.RetryCallState) -> bool:
        nonlocal first_failure
        first_failure = first_failure or time.monotonic()
        spent = time.monotonic() + state.upcoming_sleep - first_failure
        return spent >= patience_seconds(_failure(state))

    is_transient = tenacity.retry_if_exception_type(TransientError)
    return tenacity.Retrying(retry=is_transient, wait=pause, stop=is_hopeless, reraise=True)(
        replay_then_attempt
    )


def _failure(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError), "no other is tried again"
    return error


def is_this_machine(host: str) -> bool:
    """Whether `host` is a loopback address, which means another machine to an `HTTP_PROXY`."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
