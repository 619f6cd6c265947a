"""Requests to one server: connections, timeouts, retries, and problems turned back into errors."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

import httpx

from hropedb import forking, limits
from hropedb.errors import AccessError, HropeError, InvalidInputError, UnavailableError
from hropedb.protocol import wire
from hropedb.protocol.checks import check_name
from hropedb.protocol.retries import TransientError, is_this_machine, retry
from hropedb.rope.content import utf8

T = TypeVar("T")

Body: TypeAlias = bytes | Callable[[], Iterable[bytes]] | None
"""Bytes, or a function that gives the pieces afresh for each try."""

_RETRY_SECONDS = 15.0
_FIRST_CONTACT_SECONDS = 0.5  # a wrong address should not take long to find out
_UPKEEP_SECONDS = 6 * 3600.0


def doc_path(route: str, doc: str) -> str:
    return f"/v1/{route}/{quote(check_name(doc))}"


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InvalidInputError(f"that is not a server's URL: {error}") from None
    if parsed.userinfo:
        raise InvalidInputError("a server's URL holds no user or password: give a token")
    if not parsed.host or parsed.query or parsed.fragment or (parsed.port or 0) > 65535:
        raise InvalidInputError("a server's URL is http(s)://HOST[:PORT][/PATH]")
    return parsed


class Transport:
    """Thread-safe. Every request that it is given must be safe to repeat."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._address = _parse_url(url)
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
        # Loading certificates is slow, and a proxy's loopback is not ours.
        is_plain, is_near = self._address.scheme == "http", is_this_machine(self._address.host)
        self._client = httpx.Client(
            verify=False if is_plain else httpx.create_ssl_context(),
            trust_env=not is_near,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
        )

    def close(self) -> None:
        self._is_closed = True
        self._client.close()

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
    ) -> httpx.Response:
        """One try. The answer is a success whose body is still to be read, or closed."""
        if self._is_closed:
            raise UnavailableError(f"the connection to {self.url} is closed")
        if query and (given := wire.without_none(dict(query))):
            path += "?" + urlencode({name: utf8(str(v), name) for name, v in given.items()})
        limits.HEADER_BYTES.check(len(path))
        read_seconds = max(self._timeout, _UPKEEP_SECONDS) if is_upkeep else self._timeout
        request = httpx.Request(
            method,
            self.url + path,
            headers={**self._headers, **(headers or {})},
            content=body() if callable(body) else body,
            extensions={"timeout": httpx.Timeout(self._timeout, read=read_seconds).as_dict()},
        )
        with self._translating():
            response = self._client.send(request, stream=True)
        self._has_answered = True
        if not response.is_success:
            raise self._refusal(response)
        return response

    def pieces(self, response: httpx.Response) -> Iterator[bytes]:
        try:
            with self._translating():
                yield from response.iter_bytes()
        finally:
            response.close()

    def read(self, response: httpx.Response) -> bytes:
        return b"".join(self.pieces(response))

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException as error:
            raise TransientError(f"{self.url} did not answer in {self._timeout:g} s") from error
        except httpx.RequestError as error:
            raise TransientError(f"can't reach {self.url}: {error or 'it hung up'}") from error

    def _refusal(self, response: httpx.Response) -> HropeError:
        status, known = response.status_code, wire.decode_error(self.read(response))
        message = str(known or f"{self.url} answered {status} {response.reason_phrase}")
        if status not in (408, 429, 502, 503, 504):
            return known or (AccessError if status in (401, 403) else UnavailableError)(message)
        return TransientError(message, response.headers.get("retry-after", ""))
