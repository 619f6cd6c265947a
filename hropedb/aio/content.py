"""Snapshots, branches and chats."""

from dataclasses import dataclass
from typing import Any, TypeVar

import hropedb
from hropedb.aio.mirror import Call, Giving, Mirror, Ready, iterated, mirrored, query, write
from hropedb.aio.worker import Worker
from hropedb.protocol.service import At, Service
from hropedb.sdk import snapshot
from hropedb.sdk.branch import BranchWrites
from hropedb.sdk.chat import ChatWrites

C = TypeVar("C", bound=snapshot.Content)
H = TypeVar("H", bound=BranchWrites[Any] | ChatWrites[Any])


class Content(Mirror[C], snapshot.Addressable):
    def _at(self) -> At:
        return self._blocking._at()

    def _at_for(self, service: Service) -> At:
        return self._blocking._at_for(service)

    read = query(snapshot.Content.read)
    read_bytes = query(snapshot.Content.read_bytes)
    measure = query(snapshot.Content.measure)
    stream = iterated(snapshot.Content.stream, batch=1)
    log = iterated(snapshot.Content.log)

    def __eq__(self, other: object) -> bool:
        return self._blocking == (other._blocking if isinstance(other, Content) else other)

    def __hash__(self) -> int:
        return hash(self._blocking)

    def __repr__(self) -> str:
        return repr(self._blocking)


@mirrored.register(hropedb.Snapshot)
class Snapshot(Content[hropedb.Snapshot], snapshot.Version):
    """One version of a document. Its properties and `span` need no `await`."""

    def __init__(self, blocking: hropedb.Snapshot, worker: Worker) -> None:
        super().__init__(blocking, worker)
        self._record = blocking._record


class Moving(Content[H]):
    @property
    def head(self) -> Call[Snapshot]:
        return self._worker.run(lambda: Snapshot(self._blocking.head, self._worker))


B = TypeVar("B", bound=BranchWrites[Any])


class Named(Moving[B]):
    @property
    def doc(self) -> str:
        return self._blocking.doc

    @property
    def name(self) -> str:
        return self._blocking.name


@mirrored.register(hropedb.Branch)
class Branch(Named[hropedb.Branch]):
    """A name for a document's newest snapshot, which is `await branch.head`."""

    moves = iterated(hropedb.Branch.moves)
    append = write(hropedb.Branch.append)
    edit = write(hropedb.Branch.edit)
    replace = write(hropedb.Branch.replace)
    merge = write(hropedb.Branch.merge)
    reset = write(hropedb.Branch.reset)
    tag = write(hropedb.Branch.tag)
    fork = Giving[Call["Branch"]].of(write, hropedb.Branch.fork)
    fork_many = Giving[Call[list["Branch"]]].of(write, hropedb.Branch.fork_many)
    delete = write(hropedb.Branch.delete)
    write = write(hropedb.Branch.write)


@mirrored.register(hropedb.Chat)
class Chat(Moving[hropedb.Chat], Ready):
    """A conversation. `await chat.count()` stands for `len(chat)`."""

    @property
    def branch(self) -> Branch:
        return Branch(self._blocking.branch, self._worker)

    count = query(hropedb.Chat.__len__)
    messages = query(hropedb.Chat.messages)
    append = write(hropedb.Chat.append)
    replace = write(hropedb.Chat.replace)
    fork = Giving[Call["Chat"]].of(write, hropedb.Chat.fork)


@dataclass(eq=False)
class PrefixTree(hropedb.PrefixTree):
    snapshots: list[Snapshot]  # type: ignore[assignment]


@mirrored.register(hropedb.PrefixTree)
def _mirrored_tree(tree: hropedb.PrefixTree, worker: Worker) -> PrefixTree:
    return PrefixTree(**vars(tree) | {"snapshots": mirrored(tree.snapshots, worker)})
