"""A connection to a store."""

import threading
from collections.abc import Awaitable, Callable, Generator
from functools import partial, wraps
from typing import Any, Self, cast

import hropedb
from hropedb import forking
from hropedb.aio.content import Chat, iterated, query, write
from hropedb.aio.mirror import Mirror, P, immediate
from hropedb.aio.transaction import Transaction
from hropedb.aio.worker import Worker
from hropedb.protocol.service import Service
from hropedb.sdk.sync import peer_of


class _LazyService:
    """The service of `db` until first use, which connects. A failed connection is tried again."""

    def __init__(self, connect: Callable[[], hropedb.Database]) -> None:
        self._connect = connect
        self._service: Service | None = None
        self._is_closed = False
        self.db = hropedb.Database(cast(Service, self))
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()

    def open(self) -> Service:
        with self._lock:
            if self._service is None:
                if self._is_closed:
                    raise hropedb.UnavailableError("the connection is closed")
                self._service = self.db._service = self._connect()._service
            return self._service

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._service is not None:
            self._service.close()

    def sync_peer(self) -> object:
        return peer_of(self.open())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.open(), name)


class Database(Mirror[hropedb.Database], Awaitable["Database"]):
    """A connection for tasks, threads and loops to share. It opens when awaited or first used."""

    def __init__(self, connect: Callable[[], hropedb.Database]) -> None:
        self._lazy = _LazyService(connect)
        super().__init__(self._lazy.db, Worker(self._lazy.open))

    def __await__(self) -> Generator[Any, None, Self]:
        return self._worker.run(lambda: self).__await__()

    async def __aenter__(self) -> Self:
        try:
            return await self
        except BaseException:
            self._worker.finish(self._lazy.close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Waits for the calls in progress, then closes, even if this task is cancelled."""
        await self._worker.finish(self._lazy.close)

    chat = immediate(hropedb.Database.chat, Chat)
    transaction = immediate(hropedb.Database.transaction, Transaction)

    create = write(hropedb.Database.create)
    put = write(hropedb.Database.put)
    append = write(hropedb.Database.append)
    delete = write(hropedb.Database.delete)
    delete_tag = write(hropedb.Database.delete_tag)
    restore = write(hropedb.Database.restore)
    push = write(hropedb.Database.push)
    pull = write(hropedb.Database.pull)
    import_folder = write(hropedb.Database.import_folder)
    set_retention = write(hropedb.Database.set_retention)

    branch = query(hropedb.Database.branch)
    checkout = query(hropedb.Database.checkout)
    lcp = query(hropedb.Database.lcp)
    diff = query(hropedb.Database.diff)
    match = query(hropedb.Database.match)
    prefix_tree = query(hropedb.Database.prefix_tree)
    docs = query(hropedb.Database.docs)
    branches = query(hropedb.Database.branches)
    tags = query(hropedb.Database.tags)
    retention = query(hropedb.Database.retention)
    stats = query(hropedb.Database.stats)
    verify = query(hropedb.Database.verify)
    gc = query(hropedb.Database.gc)
    compact = query(hropedb.Database.compact)
    extract = query(hropedb.Database.extract)
    backup = query(hropedb.Database.backup)

    heads = iterated(hropedb.Database.heads)
    snapshots = iterated(hropedb.Database.snapshots)
    changes = iterated(hropedb.Database.changes)


def _lazily(connect: Callable[P, hropedb.Database]) -> Callable[P, Database]:
    @wraps(connect)
    def deferred(*args: P.args, **options: P.kwargs) -> Database:
        return Database(partial(connect, *args, **options))

    return deferred


connect = _lazily(hropedb.connect)
