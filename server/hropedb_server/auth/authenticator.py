"""Who is calling, and whether they have called too often."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Mapping
from functools import partial

from hropedb.errors import AccessError
from hropedb.storage.backend import Backend, Reader
from hropedb_server.auth import tokens
from hropedb_server.auth.rates import Rates
from hropedb_server.auth.tokens import ANYONE, Token
from hropedb_server.background.thread_pool import ThreadPool
from hropedb_server.problems import with_status
from hropedb_server.settings import Settings, is_loopback

FRESH_SECONDS = 0.1
"""How long an answer from the store is trusted, and so how late a revocation can take effect."""

_HOST = re.compile(r"(?:\[([^]]+)\]|([^:]+))(?::\d*)?")


def is_open(reader: Reader, settings: Settings) -> bool:
    """Whether callers need no token. It always reads the store, as the health check assumes."""
    if settings.allow_anonymous:
        return not tokens.live(reader)
    return not tokens.were_ever_made(reader) and is_loopback(settings.host)


def _usual_secret(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret if scheme.lower() == "bearer" else headers.get("x-api-key", "")


class Authenticator:
    def __init__(self, backend: Backend, settings: Settings, pool: ThreadPool) -> None:
        self._backend, self._settings, self._pool = backend, settings, pool
        self._lookups: dict[str, asyncio.Future[Token | None]] = {}
        self._stale_at = 0.0
        self._last_host: str | None = None
        self._rates = Rates()

    async def identify(
        self, headers: Mapping[str, str], is_public: bool = False, is_relayed: bool = False
    ) -> Token:
        """On a public route, a caller with no valid token gets one that no route should look at.

        Where the usual headers are relayed to an upstream, only X-Hropedb-Token is ours.
        """
        is_forwarded = is_relayed and self._settings.forward_auth
        secret = headers.get("x-hropedb-token") or ("" if is_forwarded else _usual_secret(headers))
        token = await self._look_up(secret.strip())
        if token is ANYONE:
            self._check_origin(headers.get("host", ""), headers.get("origin"))
        elif token is None and not is_public:
            fault = "is unknown or revoked" if secret else "is missing"
            where = " in X-Hropedb-Token" * is_forwarded
            refusal = AccessError(f"this server needs a token{where}, and yours {fault}")
            raise with_status(refusal, 401)
        elif token and not is_public:
            self._rates.admit(token)
        return token or Token("", "", "read", "/")

    def _look_up(self, secret: str) -> "asyncio.Future[Token | None]":
        if (now := time.monotonic()) > self._stale_at:
            self._lookups, self._stale_at = {}, now + FRESH_SECONDS
        if (lookup := self._lookups.get(secret)) is None:
            work = partial(self._read, secret=secret)
            lookup = self._lookups[secret] = self._pool.run(self._backend.read, work)
        return lookup if lookup.done() else asyncio.shield(lookup)

    def _read(self, reader: Reader, secret: str) -> Token | None:
        token = tokens.find(reader, tokens.digest(secret)) if secret else None
        if token and not token.is_revoked:
            return token
        return ANYONE if is_open(reader, self._settings) else None

    def _check_origin(self, host: str, origin: str | None) -> None:
        """Without tokens, only this keeps a web page from using the server through a browser."""
        if host != self._last_host:
            if not self._is_ours(host.lower()):
                raise AccessError(
                    f"a server without tokens does not answer as {host!r:.200}: "
                    "make a token, or give the name to --allow-host"
                )
            self._last_host = host
        is_foreign = origin is not None and origin.partition("://")[2].lower() != host.lower()
        if is_foreign and origin not in self._settings.allowed_origins:
            raise AccessError(
                f"a server without tokens does not answer pages of {origin!r:.200}: "
                "make a token, or give that very origin to --allow-origin"
            )

    def _is_ours(self, host: str) -> bool:
        found = _HOST.fullmatch(host)
        name = found[1] or found[2] if found else ""
        own = (self._settings.host, *self._settings.allowed_hosts)
        if is_loopback(name) or name in map(str.lower, own):
            return True
        try:
            ipaddress.ip_address(name)  # an address can't be rebound, as a name can
        except ValueError:
            return False
        return not is_loopback(self._settings.host)
