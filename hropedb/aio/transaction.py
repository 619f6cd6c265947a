"""Transactions for asyncio. Their writes only fill a buffer, so each may be awaited or not.

One kind of write needs I/O: one whose revision is another of the transaction's branches must read
that head. It is buffered with a placeholder, and the head is read when the write is awaited, or
else at the commit.
"""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any, Self, cast, overload

import hropedb
from hropedb.aio import mirror
from hropedb.aio.content import Addressed, Content, Snapshot, iterated, query, write
from hropedb.aio.mirror import Attribute, Method, Mirror, Of, P, S, T, immediate, mirrored
from hropedb.protocol.operations import Operation
from hropedb.protocol.service import At
from hropedb.sdk import transaction as blocking
from hropedb.sdk.snapshot import Addressable


@dataclass
class _UnreadHead(Addressable):
    """The placeholder for a branch's head in a buffered operation."""

    branch: blocking.TransactionBranch

    def _at(self) -> At:
        return At(self.branch.doc, cast(str, self))


def _without_io(value: Any) -> Any:
    branch = getattr(value.sync, "branch", value.sync) if isinstance(value, Addressed) else None
    return _UnreadHead(branch) if isinstance(branch, blocking.TransactionBranch) else value


def _read_heads(buffer: list[Operation], operations: list[Operation]) -> None:
    """Fills in the placeholders of `operations`. If that fails, they leave the buffer."""
    try:
        for operation in operations:
            for field in fields(operation):
                if isinstance(head := getattr(operation, field.name), _UnreadHead):
                    setattr(operation, field.name, head.branch._at().ref)
    except hropedb.HropeError:
        failed = set(map(id, operations))
        buffer[:] = [operation for operation in buffer if id(operation) not in failed]
        raise


@dataclass
class _Write(Awaitable[Any]):
    """What a buffered write returns, unless it returns a branch or a chat."""

    result: Any

    def __await__(self) -> Generator[Any, None, Any]:
        return (yield from mirror.optional_await(self)).result


@overload
def buffered(method: Method[P, blocking.TransactionBranch]) -> "Method[P, TransactionBranch]": ...
@overload
def buffered(method: Method[P, T]) -> Method[P, Awaitable[T]]: ...
def buffered(method: Callable[..., Any]) -> Callable[..., Any]:
    """Mirrors a write that only adds operations to its transaction."""

    @wraps(method)
    def call(self: Mirror[Any], /, *args: Any, **options: Any) -> Any:
        buffer = getattr(self.sync, "_transaction", self.sync)._operations
        given, named = list(map(_without_io, args)), {k: _without_io(v) for k, v in options.items()}
        before = len(buffer)
        result = self._call(method.__name__, *given, **named)
        result = result if isinstance(result, Mirror) else _Write(result)
        if any(isinstance(value, _UnreadHead) for value in (*given, *named.values())):
            read = partial(_read_heads, buffer, buffer[before:])
            vars(result)["_on_await"] = partial(self._worker.run, read, writes=True)
        return result

    return call


@overload
def forked(method: Of[T, P, list[T]]) -> Of[S, P, Awaitable[list[S]]]: ...
@overload
def forked(method: Of[T, P, T]) -> Of[S, P, S]: ...
def forked(method: Any) -> Any:
    return buffered(method)


@mirrored.register(blocking.TransactionBranch)
class TransactionBranch(Content[blocking.TransactionBranch]):
    """A branch in a transaction. Reads see the committed head, which must be the same at commit."""

    __await__ = mirror.optional_await
    doc = Attribute[str]()
    name = Attribute[str]()
    head = mirror.AwaitedAttribute[Snapshot]()
    write = buffered(blocking.TransactionBranch.write)
    append = buffered(blocking.TransactionBranch.append)
    edit = buffered(blocking.TransactionBranch.edit)
    replace = buffered(blocking.TransactionBranch.replace)
    merge = buffered(blocking.TransactionBranch.merge)
    revert = buffered(blocking.TransactionBranch.revert)
    reset = buffered(blocking.TransactionBranch.reset)
    tag = buffered(blocking.TransactionBranch.tag)
    fork = forked(blocking.TransactionBranch.fork)
    fork_many = forked(blocking.TransactionBranch.fork_many)
    delete = buffered(blocking.TransactionBranch.delete)


@mirrored.register(blocking.TransactionChat)
class TransactionChat(Content[blocking.TransactionChat]):
    """A chat in a transaction."""

    __await__ = mirror.optional_await
    branch = Attribute[TransactionBranch]()
    head = mirror.AwaitedAttribute[Snapshot]()
    count = query(blocking.TransactionChat.__len__)
    messages = query(blocking.TransactionChat.messages)
    turns = query(blocking.TransactionChat.turns)
    append = buffered(blocking.TransactionChat.append)
    pop = buffered(blocking.TransactionChat.pop)
    clear = buffered(blocking.TransactionChat.clear)
    replace = buffered(blocking.TransactionChat.replace)
    fork = forked(blocking.TransactionChat.fork)


@mirrored.register(blocking.TransactionTree)
class TransactionTree(Addressed[blocking.TransactionTree]):
    """A tree in a transaction. `save` looks at a folder, so it must be awaited."""

    __await__ = mirror.optional_await
    branch = Attribute[TransactionBranch]()
    head = mirror.AwaitedAttribute[Snapshot]()
    files = query(blocking.TransactionTree.files)
    entries = query(blocking.TransactionTree.entries)
    read = query(blocking.TransactionTree.read)
    diff = query(blocking.TransactionTree.diff)
    status = query(blocking.TransactionTree.status)
    stream = iterated(blocking.TransactionTree.stream, batch=1)
    log = iterated(blocking.TransactionTree.log)
    commit = buffered(blocking.TransactionTree.commit)
    merge = buffered(blocking.TransactionTree.merge)
    reset = buffered(blocking.TransactionTree.reset)
    tag = buffered(blocking.TransactionTree.tag)
    fork = forked(blocking.TransactionTree.fork)
    save = write(blocking.TransactionTree.save)


@mirrored.register(hropedb.Transaction)
class Transaction(Mirror[hropedb.Transaction]):
    """For `async with`. An error or a cancellation inside the block commits nothing."""

    __await__ = mirror.optional_await
    snapshots = Attribute[list[Snapshot]]()
    branch = immediate(hropedb.Transaction.branch, TransactionBranch)
    chat = immediate(hropedb.Transaction.chat, TransactionChat)
    tree = immediate(hropedb.Transaction.tree, TransactionTree)
    checkout = query(hropedb.Transaction.checkout)
    create = buffered(hropedb.Transaction.create)
    put = buffered(hropedb.Transaction.put)
    append = buffered(hropedb.Transaction.append)
    delete = buffered(hropedb.Transaction.delete)
    delete_tag = buffered(hropedb.Transaction.delete_tag)
    restore = buffered(hropedb.Transaction.restore)
    set_attrs = buffered(hropedb.Transaction.set_attrs)
    label = buffered(hropedb.Transaction.label)
    erase = query(hropedb.Transaction.erase)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type | None, *_: object) -> None:
        if failure:
            self._blocking.__exit__(failure, None, None)
        else:
            await self._worker.run(self._commit, writes=True)

    def _commit(self) -> None:
        with self._blocking as transaction:
            _read_heads(transaction._operations, transaction._operations)
