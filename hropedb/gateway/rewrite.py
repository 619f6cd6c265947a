"""What the relay asks of an optimiser."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from hropedb.errors import UnavailableError
from hropedb.traffic.request import Json, Request


class Rewrite(NamedTuple):
    """`body` is the one to send, or None to send the caller's own bytes.

    `note` says what was done, in ASCII, for a response header and the recording.
    """

    body: Json | None = None
    note: str = ""
    conversation: str | None = None
    is_held_out: bool = False


class Rewriter(Protocol):
    def rewrite(
        self, request: Request, headers: Mapping[str, str], tenant: str, *, is_count: bool = False
    ) -> Rewrite:
        """Decides what to send for `request`, which it must leave as it is. Runs in any thread.

        `headers` have lower-case names and hold no credential. `tenant` is the prefix of the
        caller's token. With `is_count`, the engine will only count the tokens, and cache nothing.

        `RewriteRefusedError` refuses the request. After any other error, it goes on as it came.
        """


class RewriteRefusedError(UnavailableError):
    """The request must not go on as it came, and the caller gets a 503."""
