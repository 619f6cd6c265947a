"""Snapshots, branches and chats for asyncio.

One line mirrors a blocking method: `query` for a read, `write` for a write, `forked` for a write
that returns its own class, `iterated` for an iterator. The overloads are for type checkers.
"""

from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import hropedb
from hropedb.aio import mirror
from hropedb.aio.mirror import Attribute, Call, Method, Mirror, Of, P, S, T, mirrored
from hropedb.aio.worker import Worker
from hropedb.protocol.service import At, Service
from hropedb.sdk import snapshot

C = TypeVar("C", bound=snapshot.Addressable)


@dataclass
class _Awaited:
    writes: bool

    @overload
    def __call__(self, f: Method[P, hropedb.Branch]) -> "Method[P, Call[Branch]]": ...
    @overload
    def __call__(self, f: Method[P, hropedb.Snapshot]) -> "Method[P, Call[Snapshot]]": ...
    @overload
    def __call__(self, f: Method[P, hropedb.PrefixTree]) -> "Method[P, Call[PrefixTree]]": ...
    @overload
    def __call__(self, f: Method[P, T]) -> Method[P, Call[T]]: ...
    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return mirror.in_thread(f, writes=self.writes)


query, write = _Awaited(writes=False), _Awaited(writes=True)


@overload
def forked(method: Of[T, P, list[T]]) -> Of[S, P, Call[list[S]]]: ...
@overload
def forked(method: Of[T, P, T]) -> Of[S, P, Call[S]]: ...
def forked(method: Any) -> Any:
    return write(method)


@overload
def iterated(
    method: Method[P, Iterator[hropedb.Snapshot]], batch: int = ...
) -> "Method[P, AsyncGenerator[Snapshot]]": ...
@overload
def iterated(method: Method[P, Iterator[T]], batch: int = ...) -> Method[P, AsyncGenerator[T]]: ...
def iterated(method: Callable[..., Any], batch: int = 32) -> Callable[..., Any]:
    return mirror.in_batches(method, batch)


class Addressed(Mirror[C], snapshot.Addressable):
    """What stands for a snapshot, as an argument of a call."""

    def _at(self) -> At:
        return self._blocking._at()

    def _at_for(self, service: Service) -> At:
        return self._blocking._at_for(service)

    def __eq__(self, other: object) -> bool:
        return self._blocking == (other._blocking if isinstance(other, Addressed) else other)

    def __hash__(self) -> int:
        return hash(self._blocking)

    def __repr__(self) -> str:
        return repr(self._blocking)


class Content(Addressed[C]):
    """The reads that snapshots, branches and chats share."""

    read = query(snapshot.Content.read)
    read_bytes = query(snapshot.Content.read_bytes)
    blame = query(snapshot.Content.blame)
    measure = query(snapshot.Content.measure)
    written_by = query(snapshot.Content.written_by)
    stream = iterated(snapshot.Content.stream, batch=1)
    log = iterated(snapshot.Content.log)


@mirrored.register(hropedb.Snapshot)
class Snapshot(Content[hropedb.Snapshot], snapshot.Version):
    """One version of a document. Its properties and `span` need no `await`."""

    def __init__(self, blocking: hropedb.Snapshot, worker: Worker) -> None:
        super().__init__(blocking, worker)
        self._record = blocking._record


@mirrored.register(hropedb.Branch)
class Branch(Content[hropedb.Branch]):
    """A name for a document's newest snapshot, which is `await branch.head`."""

    doc = Attribute[str]()
    name = Attribute[str]()
    head = mirror.AwaitedAttribute[Snapshot]()
    moves = iterated(hropedb.Branch.moves)
    append = write(hropedb.Branch.append)
    edit = write(hropedb.Branch.edit)
    replace = write(hropedb.Branch.replace)
    merge = write(hropedb.Branch.merge)
    revert = write(hropedb.Branch.revert)
    reset = write(hropedb.Branch.reset)
    tag = write(hropedb.Branch.tag)
    fork = forked(hropedb.Branch.fork)
    fork_many = forked(hropedb.Branch.fork_many)
    delete = write(hropedb.Branch.delete)
    write = write(hropedb.Branch.write)  # last, since it hides the function


@mirrored.register(hropedb.Chat)
class Chat(Content[hropedb.Chat]):
    """A conversation. `await chat.count()` stands for `len(chat)`."""

    __await__ = mirror.optional_await
    branch = Attribute[Branch]()
    head = mirror.AwaitedAttribute[Snapshot]()
    count = query(hropedb.Chat.__len__)
    messages = query(hropedb.Chat.messages)
    turns = query(hropedb.Chat.turns)
    tree = query(hropedb.Chat.tree)
    append = write(hropedb.Chat.append)
    pop = write(hropedb.Chat.pop)
    clear = write(hropedb.Chat.clear)
    replace = write(hropedb.Chat.replace)
    fork = forked(hropedb.Chat.fork)


@mirrored.register(hropedb.Tree)
class Tree(Addressed[hropedb.Tree]):
    """A folder's files, with one history."""

    __await__ = mirror.optional_await
    branch = Attribute[Branch]()
    head = mirror.AwaitedAttribute[Snapshot]()
    files = query(hropedb.Tree.files)
    entries = query(hropedb.Tree.entries)
    read = query(hropedb.Tree.read)
    diff = query(hropedb.Tree.diff)
    status = query(hropedb.Tree.status)
    stream = iterated(hropedb.Tree.stream, batch=1)
    log = iterated(hropedb.Tree.log)
    commit = write(hropedb.Tree.commit)
    merge = write(hropedb.Tree.merge)
    reset = write(hropedb.Tree.reset)
    tag = write(hropedb.Tree.tag)
    fork = forked(hropedb.Tree.fork)
    save = write(hropedb.Tree.save)
    restore = write(hropedb.Tree.restore)


@dataclass(eq=False)
class PrefixTree(hropedb.PrefixTree):
    snapshots: list[Snapshot]  # type: ignore[assignment]


@mirrored.register(hropedb.PrefixTree)
def _mirrored_prefix_tree(tree: hropedb.PrefixTree, worker: Worker) -> PrefixTree:
    return PrefixTree(**vars(tree) | {"snapshots": mirrored(tree.snapshots, worker)})
