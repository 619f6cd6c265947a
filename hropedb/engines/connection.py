"""HTTP to one engine: its address and key, its streams, its errors, and when to try again."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from hropedb.engines.address import EngineAddress
from hropedb.errors import AccessError, InvalidInputError, UnavailableError
from hropedb.protocol.retries import TransientError, is_this_machine, retry

T = TypeVar("T")

TIMEOUT_SECONDS = 600.0
CONNECT_SECONDS = 5
BUSY_STATUSES = (429, 503, 529)
TIMED_OUT_STATUSES = (504, 524)
BUSY_PATIENCE_SECONDS = 600.0

_SHARED_CONTEXT_FULL = "Context size has been exceeded"  # llama.cpp, when slots share a buffer
_CONNECTION_PATIENCE_SECONDS = 1.5
_LONGEST_PAUSE_SECONDS = 30


class BusyError(TransientError):
    """The engine has no room for the request now."""


class StillRunningError(UnavailableError):
    """The engine has not answered and may still be at work, so the request is not repeated."""


class RefusedError(InvalidInputError):
    """The engine is up, and will not serve this one request."""


class EngineFailedError(RefusedError):
    """It failed on this request. That may be the request's fault, or the engine's."""


def retried(attempt: Callable[[], T], busy_seconds: float = BUSY_PATIENCE_SECONDS) -> T:
    """Waits `busy_seconds` for a busy engine, and only a moment for one that can't be reached."""
    return retry(
        attempt,
        lambda error: (
            busy_seconds if isinstance(error, BusyError) else _CONNECTION_PATIENCE_SECONDS
        ),
    )


def timeout_of(seconds: float) -> httpx.Timeout:
    """For an engine that may send nothing for `seconds`."""
    if not isinstance(seconds, int | float) or not 0 < seconds < 2**31:
        raise InvalidInputError(
            f"an engine's timeout is a number of seconds above 0, not {seconds}"
        )
    return httpx.Timeout(seconds, connect=CONNECT_SECONDS, pool=None)


def key_headers(key: str | None) -> dict[str, str]:
    if key and not (key.isascii() and key.isprintable()):
        raise InvalidInputError("the engine's key must be printable ASCII")
    return {"Authorization": f"Bearer {key.strip()}"} if key else {}


class Connection:
    """Safe across threads. Errors of the network and of the engine become hropedb's."""

    def __init__(self, url: str, key: str | None, timeout_seconds: float) -> None:
        self.address = EngineAddress(url)
        self.url = self.address.url
        self._timeout_seconds = timeout_seconds
        parsed = httpx.URL(self.url)
        self._client = httpx.Client(
            headers=key_headers(key),
            timeout=timeout_of(timeout_seconds),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            verify=parsed.scheme == "https" and httpx.create_ssl_context(),
            trust_env=not is_this_machine(parsed.host),
        )

    def close(self) -> None:
        self._client.close()

    def events(self, response: httpx.Response) -> Iterator[dict[str, Any]]:
        # Not `iter_lines`, which also ends a line at U+2028 and the like inside a JSON string.
        unfinished = b""
        for received in response.iter_bytes():
            *lines, unfinished = (unfinished + received).split(b"\n")
            for line in lines:
                field, _, data = line.partition(b":")
                if field not in (b"data", b"error") or data.strip() == b"[DONE]":
                    continue
                event = self._json(data)
                if field == b"error" or "error" in event or event.get("object") == "error":
                    raise self._error(_problem(event).get("code"), data)
                yield event

    def call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON answer of one of the engine's own routes, such as `/tokenize`."""
        return self.fetch(self.address.root + route, body)

    def fetch(self, url: str, body: dict[str, Any] | None = None) -> Any:
        def attempt() -> Any:
            with self.exchange(url, body) as response:
                return self._json(response.read())

        return retried(attempt)

    @contextmanager
    def exchange(
        self, url: str, body: dict[str, Any] | None = None, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        method = "GET" if body is None else "POST"
        try:
            with self._client.stream(method, url, json=body, headers=headers) as response:
                if not response.is_success:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self._error(response.status_code, response.read(), retry_after)
                yield response
        except httpx.ReadTimeout as error:
            raise StillRunningError(
                f"{self.url} sent nothing for {self._timeout_seconds:g} s: see --engine-timeout"
            ) from error
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise TransientError(f"the engine at {self.url} does not answer: {cause}") from error

    def _json(self, data: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(data.decode(errors="replace")))
        except (ValueError, TypeError) as error:
            raise EngineFailedError(f"{self.url} did not answer with a JSON object") from error

    def _error(self, status: object, content: bytes, retry_after: str = "") -> Exception:
        if status in (401, 403):
            return AccessError(f"{self.url} wants another key: set HROPEDB_ENGINE_KEY")
        try:
            reason = _problem(self._json(content)).get("message")
        except RefusedError:
            reason = None
        reason = reason or content[:200].decode(errors="replace")
        message = " ".join(f"{self.url} answered {status}: {reason}".split())
        if status in BUSY_STATUSES or _SHARED_CONTEXT_FULL in message:
            busy = BusyError(message, retry_after)
            busy.wait_seconds = min(busy.wait_seconds, _LONGEST_PAUSE_SECONDS)
            return busy
        if status in TIMED_OUT_STATUSES:
            return StillRunningError(message)
        if status == 502:
            return TransientError(message)
        is_ours = isinstance(status, int) and 400 <= status < 500
        return (RefusedError if is_ours else EngineFailedError)(message)


def _problem(answer: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp and vLLM nest an error under `error`; SGLang's is flat."""
    return nested if isinstance(nested := answer.get("error"), dict) else answer
