"""Which replica made each stored response, and for which tenant. All workers share it."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from hropedb.errors import HropeError, InvalidInputError, NotFoundError, UnavailableError
from hropedb.gateway import metrics
from hropedb.storage.backend import Backend, Writer
from hropedb.versioning import expiring

_log = logging.getLogger(__name__)

_LIFE_SECONDS = 31 * 86_400  # OpenAI keeps a response for 30 days


class UnknownResponseError(InvalidInputError):
    """With this code, OpenAI's clients know to send their whole history again."""

    code = "previous_response_not_found"


class Owner(NamedTuple):
    tenant_digest: bytes
    replica: str
    conversation: str | None


def _digest(kind: bytes, name: str) -> bytes:
    return hashlib.sha256(kind + name.encode(errors="surrogatepass")).digest()[:20]


class ResponseOwners:
    """Runs on the event loop, and reaches the store from threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._writing: dict[str, asyncio.Task[None]] = {}

    async def find(
        self, id: str, tenant: str, absent: Callable[[str], HropeError] = NotFoundError
    ) -> Owner | None:
        """Raises `absent` for another tenant's response, just as for one that nobody has.

        None only for a caller with no prefix, who may name a response that was made elsewhere.
        """
        owner = await self._owner(id, is_needed=bool(tenant))
        if (owner and owner.tenant_digest != _digest(b"tenant ", tenant)) or (tenant and not owner):
            raise absent(f"there is no response with the id {id!r:.200}")
        return owner

    async def check_free(self, id: str, tenant: str) -> None:
        """vLLM lets a request choose its response's id, and so replace the one that has it."""
        owner = await self._owner(id, is_needed=bool(tenant))
        if owner and owner.tenant_digest != _digest(b"tenant ", tenant):
            raise InvalidInputError("that request_id is taken")

    async def _owner(self, id: str, is_needed: bool) -> Owner | None:
        if writing := self._writing.get(id):
            await asyncio.shield(writing)
        key = _digest(b"response ", id)
        try:
            found = await asyncio.to_thread(self._backend.read, lambda r: expiring.get(r, key))
        except HropeError as error:
            if is_needed:
                raise UnavailableError("the store can't say whose response that is") from error
            _note_failure()
            return None
        return Owner(*found) if found else None

    def keep(
        self, id: str, tenant: str, replica: str, conversation: str | None
    ) -> "asyncio.Future[None]":
        """Starts the write, which never raises. The first owner of an id stays its owner."""
        key, owner = _digest(b"response ", id), (_digest(b"tenant ", tenant), replica, conversation)

        def put(writer: Writer) -> None:
            if not (held := expiring.get(writer, key)) or held[0] == owner[0]:
                expiring.put(writer, key, owner, _LIFE_SECONDS)

        def write() -> None:
            try:
                self._backend.write(put, [expiring.lock_name(key)])
            except HropeError:
                _note_failure()

        task = self._writing[id] = asyncio.create_task(asyncio.to_thread(write))
        task.add_done_callback(lambda _: self._writing.pop(id, None))
        return asyncio.shield(task)

    async def aclose(self) -> None:
        await asyncio.gather(*self._writing.values())


def _note_failure() -> None:
    metrics.FAILURES.labels("response_owners").inc()
    _log.exception("response_owners_failed")
