"""Conversations: text documents of one JSON message a line."""

from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar, Unpack

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_count, check_name, check_ref_name
from hropedb.protocol.messages import Message, to_lines
from hropedb.protocol.service import At, Service
from hropedb.rope.content import check_range
from hropedb.sdk.branch import Branch, BranchWrites
from hropedb.sdk.inputs import WriteOptions, spell_out_options, split_options
from hropedb.sdk.snapshot import Content, Snapshot
from hropedb.sdk.turns import Turn, TurnTree, build_turn_tree, public_turn
from hropedb.storage.records import Record

R = TypeVar("R")


def popped_message(service: Service, made: Record) -> dict[str, Any]:
    """The message that a pop removed, in making that snapshot."""
    return service.messages(At(made.doc, made.parents[0]), last=1).messages[0]


@spell_out_options
class ChatWrites(Content, Generic[R]):
    """A chat, for immediate use or for a transaction, as its branch is."""

    __slots__ = ("branch",)
    branch: BranchWrites[R]
    """For all that chats share with other documents: log, tags, merge, reset."""

    def _sibling(self, name: str) -> Self:
        raise NotImplementedError

    def _at(self) -> At:
        return self.branch._at()

    @property
    def head(self) -> Snapshot:
        """The chat's newest snapshot, in one look-up. Raises `NotFoundError` if it has none yet."""
        return self.branch.head

    def _at_even_unmade(self) -> At:
        try:
            return self.branch._at()
        except NotFoundError:  # in a transaction. The store tells a new chat from a wrong branch.
            return At(self.branch.doc, self.branch.name)

    def __len__(self) -> int:
        """The number of messages, which takes no scan."""
        return self._service.measure(self._at_even_unmade(), "message")

    def __bool__(self) -> bool:
        return True

    def messages(
        self, start: int = 0, stop: int | None = None, *, last: int | None = None
    ) -> list[dict[str, Any]]:
        """The messages from `start` up to `stop`, or else the `last` so many.

        `chat.messages(last=10)` gives up to ten, oldest first. It is one consistent read, and
        costs time in proportion to what it returns. A chat that was never made has no messages.
        Raises `InvalidInputError` for a range past the end, or a line that is no JSON object.
        """
        start, stop = check_range(start, stop, None)
        last = last if last is None else check_count(last, "last")
        return self._service.messages(self._at_even_unmade(), start, stop, last).messages

    def turns(
        self, start: int = 0, stop: int | None = None, *, last: int | None = None
    ) -> list[Turn]:
        """The same messages as `messages` gives, each with the snapshot that wrote it.

        `chat.turns(last=20)` is one call. It looks at each snapshot made since the first of them.
        """
        start, stop = check_range(start, stop, None)
        last = last if last is None else check_count(last, "last")
        found = self._service.turns(self._at_even_unmade(), start, stop, last)
        return list(map(public_turn, found))

    def append(self, messages: Iterable[Message], **options: Unpack[WriteOptions]) -> R:
        """Adds a list of messages as one snapshot, and makes the chat if need be.

        `chat.append([{"role": "user", "content": "Hi"}])` is one durable commit, whatever the
        chat's length. Raises `InvalidInputError` for a message that is not a mapping of JSON.
        """
        expect, note, key = split_options(**options)
        doc, name, lines = self.branch.doc, self.branch.name, to_lines(messages)
        op = ops.Append(doc, name, expect, note, content=lines, kind="text", create=True, line=True)
        return self.branch._submit([op], key)

    def replace(
        self, start: int, stop: int, messages: Iterable[Message], **options: Unpack[WriteOptions]
    ) -> R:
        """Puts `messages` in place of those from `start` up to `stop`, as one snapshot.

        `chat.replace(1, 9, [summary])` costs time in proportion to the new messages. Raises
        `InvalidInputError` for a range past the end.
        """
        if check_count(start, "start") > check_count(stop, "stop"):
            raise InvalidInputError(f"start {start} is after stop {stop}")
        lines = to_lines(messages)
        return self.branch._do(ops.ReplaceMessages, options, start=start, stop=stop, lines=lines)

    def pop(self, **options: Unpack[WriteOptions]) -> dict[str, Any] | None:
        """Removes the last message and returns it, or returns None if there is none.

        It is one snapshot, so two callers never get the same message. In a transaction nothing is
        removed until the commit, and it returns None.
        """
        made = self.branch._do(ops.PopMessage, options)
        return popped_message(self._service, made._record) if isinstance(made, Snapshot) else None

    def clear(self, **options: Unpack[WriteOptions]) -> R:
        """Removes every message, in constant time, and returns the new snapshot.

        The history keeps them: see `Database.erase`.
        """
        return self.branch._do(ops.Write, options, content="", kind="text")

    def fork(
        self, name: str, *, messages: int | None = None, **options: Unpack[WriteOptions]
    ) -> Self:
        """A new branch of the conversation, with all of it or its first so many `messages`.

        After `chat.fork("retry", messages=4)` the new branch has no later turn in its history, so
        merging it back never drops one. It copies nothing, and looks at each snapshot made since
        that turn. Raises `AlreadyExistsError` if the name is taken.
        """
        if messages is None:
            self.branch.fork(name, **options)
        else:
            count = check_count(messages, "messages")
            self.branch._do(ops.ForkChat, options, name=name, messages=count)
        return self._sibling(name)

    def __repr__(self) -> str:
        return f"<Chat {self.branch.name!r} of {self.branch.doc!r}>"


class Chat(ChatWrites[Snapshot]):
    """A conversation: a text document of one JSON message a line. Get one from `Database.chat`.

    Messages are kept exactly, and no call reads more of them than it returns. Each write is one
    durable commit, and takes the options that `Database` describes.
    """

    __slots__ = ()
    branch: Branch

    def __init__(self, service: Service, doc: str, branch: str) -> None:
        self._service = service
        self.branch = Branch(service, check_name(doc), check_ref_name(branch))

    def _sibling(self, name: str) -> Self:
        return type(self)(self._service, self.branch.doc, name)

    def tree(self) -> TurnTree:
        """The turns of every branch of the conversation, as one tree.

        `len(node.children)` is the 3 of a chat window's "2 of 3". It is one call, in which a turn
        that branches share is read and sent once.
        """
        return build_turn_tree(self._service.turn_tree(self.branch.doc))


class _FixedBranch(Branch):
    """What a `ChatAt` has for a branch. It is read at a snapshot, and refuses every write."""

    __slots__ = ("_fixed",)

    def __init__(self, service: Service, at: At) -> None:
        super().__init__(service, at.doc, at.ref)
        self._fixed = at

    def _at(self) -> At:
        return self._fixed

    def _submit(self, operations: list[ops.Operation], key: str | None) -> Snapshot:
        raise InvalidInputError("a chat opened with `at` or `as_of` is for reading: name a branch")


class ChatAt(Chat):
    """A chat as it is at a snapshot, tag or time."""

    __slots__ = ()

    def __init__(self, service: Service, at: At) -> None:
        self._service, self.branch = service, _FixedBranch(service, at)

    def _at_even_unmade(self) -> At:
        return self.head._at()  # so that a wrong name is an error, and no empty chat
