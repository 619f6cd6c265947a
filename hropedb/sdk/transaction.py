"""Writes to several branches and documents that land together or not at all."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_key, check_name, check_ref_name, is_id, split_ancestor
from hropedb.protocol.service import At, Service
from hropedb.sdk.branch import BranchWrites
from hropedb.sdk.chat import ChatWrites
from hropedb.sdk.documents import DocumentWrites
from hropedb.sdk.listing import EraseReport, erase
from hropedb.sdk.snapshot import Snapshot, expire_checkouts
from hropedb.sdk.tree import TreeWrites
from hropedb.storage.records import Record
from hropedb.versioning.scope import Scope

_MAKE_SNAPSHOTS = (
    ops.Write,
    ops.Append,
    ops.Patch,
    ops.Replace,
    ops.Merge,
    ops.CommitTree,
    ops.MergeTree,
    ops.ReplaceMessages,
    ops.ForkChat,
)


class TransactionBranch(BranchWrites[None]):
    """Its reads see the committed head, which must then be the same at commit."""

    __slots__ = ("_transaction",)

    def __init__(self, transaction: "Transaction", doc: str, name: str) -> None:
        self._service, self._transaction = transaction._service, transaction
        self.doc, self.name = check_name(doc), check_ref_name(name)

    def _at(self) -> At:
        return At(self.doc, self._transaction._head(self.doc, self.name))

    def _submit(self, operations: list[ops.Operation], key: str | None) -> None:
        self._transaction._submit(operations, key)

    def _sibling(self, name: str) -> Self:
        return type(self)(self._transaction, self.doc, name)


class TransactionChat(ChatWrites[None]):
    __slots__ = ("_transaction",)
    branch: TransactionBranch

    def __init__(self, transaction: "Transaction", doc: str, branch: str) -> None:
        self._service, self._transaction = transaction._service, transaction
        self.branch = transaction.branch(doc, branch)

    def _sibling(self, name: str) -> Self:
        return type(self)(self._transaction, self.branch.doc, name)


class TransactionTree(TreeWrites[None]):
    """Its reads see the committed head, which must then be the same at commit."""

    branch: TransactionBranch

    def __init__(self, transaction: "Transaction", doc: str, branch: str) -> None:
        self._service, self._transaction = transaction._service, transaction
        self.branch = transaction.branch(doc, branch)

    def _sibling(self, name: str) -> Self:
        return type(self)(self._transaction, self.branch.doc, name)

    def _has_key(self, key: str | None) -> bool:
        return self._transaction._key is not None

    def _after_commit(self, action: Callable[[Record], None], result: None) -> None:
        self._transaction._actions[id(self._transaction._operations[-1])] = action


class Transaction(DocumentWrites[None, TransactionBranch]):
    """Writes that land together, at the end of a `with` block, or not at all.

    It keeps them in memory and holds no lock, so they return nothing and raise their errors at the
    end. A file given to it is read then. If a head that it has read has moved by then, it raises
    `ConflictError`.
    """

    snapshots: list[Snapshot]
    """After the commit: the snapshot of each write of content, in order."""

    def __init__(self, service: Service, idempotency_key: str | None = None) -> None:
        self._service, self._key = service, check_key(idempotency_key)
        self._heads: dict[tuple[str, str], str | None] = {}
        self._operations: list[ops.Operation] = []
        self._actions: dict[int, Callable[[Record], None]] = {}  # by the id of an operation
        self._is_over = False
        self.snapshots = []

    def _branch(self, doc: str, name: str) -> TransactionBranch:
        return TransactionBranch(self, doc, name)

    def branch(self, doc: str, name: str = "main") -> TransactionBranch:
        """A branch with the calls of `Branch`, whose writes join this one. It does no I/O."""
        return self._branch(doc, name)

    def chat(self, doc: str, branch: str = "main") -> TransactionChat:
        """A chat with the calls of `Chat` but `tree`, whose writes join this one."""
        return TransactionChat(self, doc, branch)

    def tree(self, doc: str, branch: str = "main") -> TransactionTree:
        """A tree with the calls of `Tree`, whose writes join this one. It does no I/O."""
        return TransactionTree(self, doc, branch)

    def checkout(self, doc: str, at: str = "main") -> Snapshot:
        """The snapshot of the revision `at`, in one look-up, or else `NotFoundError`.

        If `at` is a branch or tag, the commit fails should that have moved.
        """
        return Snapshot(self._service, self._service.resolve(At(doc, self._pinned(doc, at))))

    def _pinned(self, doc: str, at: str) -> str:
        """`at`, with the id that this transaction has read in place of a name."""
        try:
            return at if is_id(at) else self._head(doc, at)
        except NotFoundError:
            if not (split := split_ancestor(at)):
                raise
        return f"{self._pinned(doc, split[0])}~{split[1]}"

    def erase(self, prefix: str) -> EraseReport:
        """Purges, at the commit, what `Database.erase` would now, and what this has made so far."""
        covers, listed = Scope.of_segments(prefix).covers, erase(self._service, prefix, True)
        written = (op for op in self._operations if covers(op.doc))
        is_purged = {op.doc: isinstance(op, ops.DeleteDocument) and op.purge for op in written}
        names = sorted(doc for doc in {*listed.documents, *is_purged} if not is_purged.get(doc))
        self._submit([ops.DeleteDocument(doc, purge=True) for doc in names], None)
        return EraseReport(names)

    def _head(self, doc: str, name: str) -> str:
        if (doc, name) not in self._heads:
            try:
                self._heads[doc, name] = self._service.ref(doc, name).snapshot
            except NotFoundError:
                self._heads[doc, name] = None
        if (head := self._heads[doc, name]) is None:
            raise NotFoundError(f"there is no branch {name!r} of {doc!r}")
        return head

    def _submit(self, operations: list[ops.Operation], key: str | None) -> None:
        if self._is_over:
            raise InvalidInputError("the transaction is over")
        if key is not None:
            raise InvalidInputError("give the idempotency key to transaction(), not to its writes")
        self._operations += operations

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, _: object, __: TracebackType | None) -> None:
        was_over, self._is_over = self._is_over, True
        if failure or was_over or not (self._operations or self._heads):
            return
        checks = [ops.Check(doc, name, head) for (doc, name), head in self._heads.items()]
        operations = [*checks, *self._operations]
        expire_checkouts()
        results = list(zip(operations, self._service.commit(operations, self._key), strict=True))
        for op, record in results:
            if record and (action := self._actions.get(id(op))):
                action(record)
        self.snapshots = [
            Snapshot(self._service, record)
            for op, record in results
            if record and isinstance(op, _MAKE_SNAPSHOTS)
        ]
