"""Requests to one server: connections, timeouts, retries, and problems turned back into errors."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

from urllib3 import BaseHTTPResponse, Timeout, exceptions

from hropedb import forking, limits
from hropedb.errors import AccessError, HropeError, InvalidInputError, LimitError, UnavailableError
from hropedb.protocol import wire
from hropedb.protocol.checks import check_name
from hropedb.protocol.retries import TransientError, retry
from hropedb.rope.content import utf8
from hropedb.sdk.remote.connections import Connections, parse_url

T = TypeVar("T")

Body: TypeAlias = bytes | Callable[[], Iterable[bytes]] | None
"""Bytes, or a function that gives the pieces afresh for each try."""

_RETRY_SECONDS = 15.0
_FIRST_CONTACT_SECONDS = 0.5  # a wrong address should not take long to find out
_UPKEEP_SECONDS = 6 * 3600.0
_PIECE_BYTES = 1 << 20


def doc_path(route: str, doc: str) -> str:
    return f"/v1/{route}/{quote(check_name(doc))}"


class _BodyError(Exception):
    """Carries an error of the caller's file past urllib3, which would blame the connection."""


class _TooOftenError(TransientError):
    """The access token has passed its rate."""


def _guarded(pieces: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from pieces
    except OSError as error:
        raise _BodyError(error) from None


class Transport:
    """Thread-safe. Every request that it is given must be safe to repeat."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._address = parse_url(url)
        self.url = str(self._address).rstrip("/")
        if not isinstance(timeout, int | float) or not 0 < timeout < 2**31:
            raise InvalidInputError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        if token and not (isinstance(token, str) and re.fullmatch(r"\s*[!-~]+\s*", token)):
            raise InvalidInputError("a token is one word of ASCII")
        self._headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
        self._timeout = timeout
        self._has_answered = self._is_closed = False
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._connections = Connections(self._address)

    def close(self) -> None:
        self._is_closed = True
        self._connections.close()

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        data: object = None,
        *,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        is_upkeep: bool = False,
    ) -> Any:
        """Sends `data` as JSON, or else `body` as it is, and returns the JSON answer.

        Upkeep may take hours, and is not tried again.
        """
        if data is not None:
            body = utf8(wire.dumps(data))
            limits.BODY_BYTES.check(len(body))
            headers = {"content-type": "application/json", **(headers or {})}

        def attempt() -> Any:
            answer = self.read(self.open(method, path, query, body, headers, is_upkeep))
            try:
                return json.loads(answer or b"null")
            except ValueError:
                raise UnavailableError(f"{self.url} is not a hropedb server") from None

        return self.retrying(attempt, 0 if is_upkeep else _RETRY_SECONDS)

    def retrying(self, attempt: Callable[[], T], patience_seconds: float = _RETRY_SECONDS) -> T:
        def patience(_: TransientError) -> float:
            most = min(patience_seconds, self._timeout)
            return most if self._has_answered else min(most, _FIRST_CONTACT_SECONDS)

        try:
            return retry(attempt, patience)
        except _TooOftenError as error:
            raise LimitError(str(error)) from None
        except TransientError as error:
            raise UnavailableError(str(error)) from error.__cause__

    def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        is_upkeep: bool = False,
    ) -> BaseHTTPResponse:
        """One try. The answer is a success whose body is still to be read, or closed."""
        if self._is_closed:
            raise UnavailableError(f"the connection to {self.url} is closed")
        if query and (given := wire.without_none(dict(query))):
            path += "?" + urlencode({name: utf8(str(v), name) for name, v in given.items()})
        limits.HEADER_BYTES.check(len(path))
        read_seconds = max(self._timeout, _UPKEEP_SECONDS) if is_upkeep else self._timeout
        try:
            response = self._connections.request(
                method,
                path,
                headers={**self._headers, **(headers or {})},
                body=_guarded(body()) if callable(body) else body,
                timeout=Timeout(connect=self._timeout, read=read_seconds),
            )
        except _BodyError as carrier:
            raise carrier.args[0] from None
        except exceptions.HTTPError as error:
            raise self._broken(error) from error
        self._has_answered = True
        if not 200 <= response.status < 300:
            raise self._refusal(response)
        return response

    def pieces(self, response: BaseHTTPResponse) -> Iterator[bytes]:
        """The body as it arrives."""
        try:
            while piece := response.read1(_PIECE_BYTES):
                yield piece
        except exceptions.HTTPError as error:
            raise self._broken(error) from error
        finally:
            response.close()

    def read(self, response: BaseHTTPResponse) -> bytes:
        try:
            return response.read()
        except exceptions.HTTPError as error:
            raise self._broken(error) from error

    def _broken(self, error: exceptions.HTTPError) -> TransientError:
        cause = error.__cause__ or (error.args[-1] if error.args else None)
        if isinstance(cause, TimeoutError):
            return TransientError(f"{self.url} did not answer in {self._timeout:g} s")
        return TransientError(f"can't reach {self.url}: {cause or 'it hung up'}")

    def _refusal(self, response: BaseHTTPResponse) -> HropeError:
        status, known = response.status, wire.decode_error(self.read(response))
        message = str(known or f"{self.url} answered {status} {response.reason}")
        if status not in (408, 429, 502, 503, 504):
            return known or (AccessError if status in (401, 403) else UnavailableError)(message)
        transient = _TooOftenError if isinstance(known, LimitError) else TransientError
        return transient(message, response.headers.get("retry-after", ""))
