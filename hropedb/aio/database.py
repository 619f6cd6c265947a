"""A connection to a store."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any, Self, cast

import hropedb
from hropedb import forking
from hropedb.aio.content import Chat, Tree, iterated, query, write
from hropedb.aio.mirror import Mirror, P, immediate
from hropedb.aio.transaction import Transaction
from hropedb.aio.worker import Worker
from hropedb.protocol.service import Service
from hropedb.sdk import watching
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
    tree = immediate(hropedb.Database.tree, Tree)
    transaction = immediate(hropedb.Database.transaction, Transaction)

    create = write(hropedb.Database.create)
    put = write(hropedb.Database.put)
    append = write(hropedb.Database.append)
    delete = write(hropedb.Database.delete)
    delete_tag = write(hropedb.Database.delete_tag)
    restore = write(hropedb.Database.restore)
    set_attrs = write(hropedb.Database.set_attrs)
    label = write(hropedb.Database.label)
    protect_label = write(hropedb.Database.protect_label)
    erase = write(hropedb.Database.erase)
    push = write(hropedb.Database.push)
    pull = write(hropedb.Database.pull)
    import_folder = write(hropedb.Database.import_folder)
    set_quota = write(hropedb.Database.set_quota)
    set_retention = write(hropedb.Database.set_retention)

    branch = query(hropedb.Database.branch)
    checkout = query(hropedb.Database.checkout)
    lcp = query(hropedb.Database.lcp)
    diff = query(hropedb.Database.diff)
    unified_diff = query(hropedb.Database.unified_diff)
    grep = iterated(hropedb.Database.grep)
    match = query(hropedb.Database.match)
    prefix_tree = query(hropedb.Database.prefix_tree)
    docs = query(hropedb.Database.docs)
    branches = query(hropedb.Database.branches)
    tags = query(hropedb.Database.tags)
    labels = query(hropedb.Database.labels)
    protected_labels = query(hropedb.Database.protected_labels)
    attrs = query(hropedb.Database.attrs)
    retention = query(hropedb.Database.retention)
    quotas = query(hropedb.Database.quotas)
    stats = query(hropedb.Database.stats)
    verify = query(hropedb.Database.verify)
    gc = query(hropedb.Database.gc)
    compact = query(hropedb.Database.compact)
    extract = query(hropedb.Database.extract)
    backup = query(hropedb.Database.backup)

    heads = iterated(hropedb.Database.heads)
    snapshots = iterated(hropedb.Database.snapshots)
    changes = iterated(hropedb.Database.changes)
    list_docs = iterated(hropedb.Database.list_docs)
    moves = iterated(hropedb.Database.moves)

    @wraps(hropedb.Database.watch)
    def watch(
        self, prefix: str = "", *, after: int | None = None, timeout: float | None = None
    ) -> "Watch":
        begin = partial(self._blocking.watch, prefix, after=after, timeout=timeout)
        return Watch(self._worker.run_before_others(begin), self._worker)


class Watch:
    """For `async for`. It holds no thread while it waits."""

    def __init__(self, begun: Future[watching.Watch], worker: Worker) -> None:
        self._begun, self._worker = begun, worker
        self._fetching: asyncio.Future[None] | None = None

    @property
    def position(self) -> int:
        """Every change up to here has been given."""
        return self._begun.result().position

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> hropedb.Move:
        """If it is cancelled, as by a timeout, the next call loses no change."""
        watch = await asyncio.shield(asyncio.wrap_future(self._begun))
        while self._fetching or (move := watch.take()) is None:
            if not self._fetching:
                if (pause := watch.pause_seconds()) is None:
                    raise StopAsyncIteration
                await asyncio.sleep(pause)
                self._fetching = asyncio.ensure_future(self._worker.run(watch.fetch))
            await asyncio.wait([self._fetching])
            fetched, self._fetching = self._fetching, None
            fetched.result()
        return move

    async def aclose(self) -> None:
        """There is nothing to release. It lets a watch stand where an async generator can."""


def _lazily(connect: Callable[P, hropedb.Database]) -> Callable[P, Database]:
    @wraps(connect)
    def deferred(*args: P.args, **options: P.kwargs) -> Database:
        return Database(partial(connect, *args, **options))

    return deferred


connect = _lazily(hropedb.connect)
