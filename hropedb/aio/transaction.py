"""Transactions. Their writes only fill a buffer, so each may be awaited or not.

A write that takes another of the transaction's branches as its revision must read that head. It
waits in a backlog, with the writes after it, until it is awaited or the transaction commits.
"""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from functools import wraps
from types import TracebackType
from typing import Any, Self, overload
from weakref import WeakKeyDictionary

import hropedb
from hropedb.aio.content import Moving, Named, Snapshot
from hropedb.aio.mirror import Giving, Method, Mirror, P, Ready, T, immediate, mirrored, query
from hropedb.aio.worker import Worker
from hropedb.sdk import transaction as blocking


class _Write(Awaitable[Any]):
    def __init__(self, call: Callable[[], Any], backlog: "_Backlog", worker: Worker) -> None:
        self.call, self._backlog, self._worker = call, backlog, worker
        self.result: Any = None

    def __await__(self) -> Generator[Any, None, Any]:
        if self._backlog.writes:
            yield from self._worker.run(self._backlog.clear, writes=True).__await__()
        return self.result


class _Backlog:
    def __init__(self) -> None:
        self.writes: deque[_Write] = deque()
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            writes = self.writes
            while writes:
                try:
                    writes[0].result = writes[0].call()
                finally:
                    writes.popleft()


_backlogs: WeakKeyDictionary[hropedb.Transaction, _Backlog] = WeakKeyDictionary()


@overload
def buffered(method: Method[P, blocking.TransactionBranch]) -> "Method[P, TransactionBranch]": ...
@overload
def buffered(method: Method[P, T]) -> Method[P, Awaitable[T]]: ...
def buffered(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Mirror[Any], /, *args: Any, **options: Any) -> Any:
        backlog = _backlogs[getattr(self.sync, "_transaction", self.sync)]
        write = _Write(self._bind(method.__name__, *args, **options), backlog, self._worker)
        given = *args, *options.values()
        if backlog.writes or any(
            isinstance(value, TransactionBranch | TransactionChat) for value in given
        ):
            backlog.writes.append(write)
        else:
            write.result = write.call()
        return write.result if isinstance(write.result, Ready) else write

    return call


@mirrored.register(blocking.TransactionBranch)
class TransactionBranch(Named[blocking.TransactionBranch], Ready):
    """Its reads see the committed head, which must then be the same at commit."""

    write = buffered(blocking.TransactionBranch.write)
    append = buffered(blocking.TransactionBranch.append)
    edit = buffered(blocking.TransactionBranch.edit)
    replace = buffered(blocking.TransactionBranch.replace)
    merge = buffered(blocking.TransactionBranch.merge)
    reset = buffered(blocking.TransactionBranch.reset)
    tag = buffered(blocking.TransactionBranch.tag)
    fork = Giving["TransactionBranch"].of(buffered, blocking.TransactionBranch.fork)
    fork_many = Giving[Awaitable[list["TransactionBranch"]]].of(
        buffered, blocking.TransactionBranch.fork_many
    )
    delete = buffered(blocking.TransactionBranch.delete)


@mirrored.register(blocking.TransactionChat)
class TransactionChat(Moving[blocking.TransactionChat], Ready):
    @property
    def branch(self) -> TransactionBranch:
        return TransactionBranch(self._blocking.branch, self._worker)

    count = query(blocking.TransactionChat.__len__)
    messages = query(blocking.TransactionChat.messages)
    append = buffered(blocking.TransactionChat.append)
    replace = buffered(blocking.TransactionChat.replace)
    fork = Giving["TransactionChat"].of(buffered, blocking.TransactionChat.fork)


@mirrored.register(hropedb.Transaction)
class Transaction(Mirror[hropedb.Transaction], Ready):
    """For `async with`. An error or a cancellation inside the block commits nothing."""

    def __init__(self, blocking: hropedb.Transaction, worker: Worker) -> None:
        super().__init__(blocking, worker)
        self._backlog = _backlogs[blocking] = _Backlog()

    @property
    def snapshots(self) -> list[Snapshot]:
        """After the commit: the snapshot of each write of content, in order."""
        return [Snapshot(made, self._worker) for made in self._blocking.snapshots]

    branch = Giving[TransactionBranch].of(immediate, hropedb.Transaction.branch)
    chat = Giving[TransactionChat].of(immediate, hropedb.Transaction.chat)
    checkout = query(hropedb.Transaction.checkout)
    create = buffered(hropedb.Transaction.create)
    put = buffered(hropedb.Transaction.put)
    append = buffered(hropedb.Transaction.append)
    delete = buffered(hropedb.Transaction.delete)
    delete_tag = buffered(hropedb.Transaction.delete_tag)
    restore = buffered(hropedb.Transaction.restore)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type | None, _: object, __: TracebackType | None) -> None:
        if failure:
            self._backlog.writes = deque()
            self._blocking.__exit__(failure, None, None)
        else:
            await self._worker.run(self._commit, writes=True)

    def _commit(self) -> None:
        with self._blocking:
            self._backlog.clear()
