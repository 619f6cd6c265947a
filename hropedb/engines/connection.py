"""HTTP to one engine: its address and key, its streams, its errors, and when to try again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import tenacity

from hropedb.errors import AccessError, InvalidInputError, UnavailableError

TIMEOUT = httpx.Timeout(600, connect=5, pool=None)
BUSY_STATUSES = (429, 503)

_SHARED_CONTEXT_FULL = "Context size has been exceeded"  # llama.cpp, when slots share a buffer
_BUSY_PATIENCE_SECONDS = 600
_CONNECTION_ATTEMPTS = 4
_LONGEST_PAUSE_SECONDS = 30
_backoff = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=8)


class _BusyError(UnavailableError):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.pause_seconds = float(retry_after) if retry_after.isdecimal() else 0.0


class RefusedError(InvalidInputError):
    """The engine is up, and will not serve this one request."""


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.pause_seconds if isinstance(error, _BusyError) else 0.0
    return max(_backoff(state), min(asked, _LONGEST_PAUSE_SECONDS))


def _out_of_patience(state: tenacity.RetryCallState) -> bool:
    if state.outcome and isinstance(state.outcome.exception(), _BusyError):
        return (state.seconds_since_start or 0) > _BUSY_PATIENCE_SECONDS
    return state.attempt_number >= _CONNECTION_ATTEMPTS


retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnavailableError),
    wait=_pause,
    stop=_out_of_patience,
    reraise=True,
)


def engine_address(url: str) -> str:
    """The root of an engine, from its address with or without `/v1`."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InvalidInputError(f"the engine's address is no URL: {error}") from error
    if parsed.userinfo:
        raise InvalidInputError("give the engine's key with --engine-key, not in its address")
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query:
        raise InvalidInputError(f"an engine's address looks like http://host:port, not {url!r}")
    return url.rstrip("/").removesuffix("/v1")


def key_headers(key: str | None) -> dict[str, str]:
    if key and not (key.isascii() and key.isprintable()):
        raise InvalidInputError("the engine's key must be printable ASCII")
    return {"Authorization": f"Bearer {key.strip()}"} if key else {}


class Connection:
    """Safe across threads. Errors of the network and of the engine become hropedb's."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = engine_address(url)
        self._client = httpx.Client(
            base_url=self.url,
            headers=key_headers(key),
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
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

    @retried
    def call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        with self.exchange(route, body) as response:
            return self._json(response.read())

    @contextmanager
    def exchange(
        self, route: str, body: dict[str, Any] | None = None, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        method = "GET" if body is None else "POST"
        try:
            with self._client.stream(method, route, json=body, headers=headers) as response:
                if not response.is_success:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self._error(response.status_code, response.read(), retry_after)
                yield response
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"the engine at {self.url} does not answer: {cause}") from error

    def _json(self, data: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(data.decode(errors="replace")))
        except (ValueError, TypeError) as error:
            raise RefusedError(f"{self.url} did not answer with a JSON object") from error

    def _error(self, status: object, content: bytes, retry_after: str = "") -> Exception:
        if status in (401, 403):
            return AccessError(f"{self.url} wants another key: set HROPEDB_ENGINE_KEY")
        try:
            reason = _problem(self._json(content)).get("message")
        except RefusedError:
            reason = None
        message = (
            f"{self.url} answered {status}: {reason or content[:200].decode(errors='replace')}"
        )
        if status in BUSY_STATUSES or _SHARED_CONTEXT_FULL in message:
            return _BusyError(" ".join(message.split()), retry_after)
        return (UnavailableError if status in (502, 504) else RefusedError)(
            " ".join(message.split())
        )


def _problem(answer: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp and vLLM nest an error under `error`; SGLang's is flat."""
    return nested if isinstance(nested := answer.get("error"), dict) else answer
