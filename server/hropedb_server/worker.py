"""What the requests of one server process share. All that lasts is in the store."""

import threading
from typing import TYPE_CHECKING

from hropedb import limits
from hropedb.versioning.store import open_store
from hropedb_server.auth.authenticator import Authenticator
from hropedb_server.background.commits import Commits
from hropedb_server.background.thread_pool import ThreadPool
from hropedb_server.background.upkeep import Upkeep
from hropedb_server.settings import Settings

if TYPE_CHECKING:
    from hropedb.engines.tokenizer import Tokenizer
    from hropedb.gateway.relay import Gateway


def load_tokenizer(settings: Settings) -> "Tokenizer | None":
    if not settings.tokenizer:
        return None
    from hropedb import export

    return export.load_tokenizer(settings.tokenizer)


class Worker:
    gateway: "Gateway"
    """Only with an engine."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(settings)
        self.store = open_store(settings.store)
        self.store.answer_limit = limits.ANSWER_BYTES
        if settings.engines:
            from hropedb.gateway.relay import Gateway

            self.gateway = Gateway(settings, self.store, self.tokenizer)
        self.requests = self.held_bytes = 0
        self.holding = threading.Lock()
        self.is_draining = False
        is_local = self.store.backend.single_writer  # a read of a folder waits for no network
        self.quick = ThreadPool("reads", 8, settings.max_requests, batched=is_local)
        self.slow = ThreadPool("slow requests", 4, 64)
        self.parsing = ThreadPool("large bodies", 1, settings.max_requests)
        self.uploads = ThreadPool("uploads", 4, settings.max_requests)
        self._lookups = ThreadPool("token checks", 2, settings.max_requests)
        self.authenticator = Authenticator(self.store.backend, settings, self._lookups)
        self.upkeep = Upkeep(self.store, settings)
        self.commits = Commits(self.store.committer, settings.max_requests, self.upkeep.wake_feeds)

    def drain(self) -> None:
        """Ends the requests that would never end by themselves."""
        self.is_draining = True
        self.upkeep.wake_feeds()

    async def close(self) -> None:
        self.upkeep.close()
        self.commits.close()
        if self.settings.engines:
            await self.gateway.aclose()
        for pool in (self.quick, self.slow, self.parsing, self.uploads, self._lookups):
            pool.close()
        self.store.close()
