"""From a list of operations to one durable transaction, which concurrent writers may share."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from hropedb import forking, limits
from hropedb.errors import HropeError, InvalidInputError, UnavailableError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_id, check_name, check_ref_name
from hropedb.rope.content import FLAT_TYPES, Flat, Kind, check_cast, check_kind, kind_of, to_bytes
from hropedb.rope.tree import RopeTree
from hropedb.storage.backend import Backend, Writer
from hropedb.storage.nodes import Nodes
from hropedb.storage.packer import Packer
from hropedb.storage.records import Record
from hropedb.storage.upload import Staged, Upload
from hropedb.versioning.apply import Applier, choose_kind
from hropedb.versioning.bases import LONGEST, Bases, samples
from hropedb.versioning.idempotency import Receipt, lock_name
from hropedb.versioning.quotas import CappedUpload, Meter

STAGED_FROM_LENGTH = 256 << 10
"""Content this long is hashed and compressed before the write lock is taken."""

_PIECE = 1 << 20
_MAX_GROUP = 256
_MAX_LOCKING_GROUP = 64  # beyond so many savepoints, a PostgreSQL transaction slows all others
_CONTENT_FIELDS = {
    ops.Write: "content",
    ops.Append: "content",
    ops.Merge: "resolved",
    ops.CommitTree: "archive",
    ops.MergeTree: "archive",
}


def _check_operation(op: ops.Operation) -> None:
    check_name(op.doc)
    check_ref_name(op.branch)
    if op.expect is not None:
        op.expect = check_id(op.expect, "expect")
    if isinstance(op, (ops.Fork, ops.ForkChat)):
        check_ref_name(op.name)
    elif isinstance(op, (ops.Write, ops.Append)) and op.kind is not None:
        check_kind(op.kind)
    elif isinstance(op, (ops.CommitTree, ops.MergeTree)):
        import hropedb.versioning.trees.writes  # noqa: F401 (it registers their handlers)


def read_pieces(file: ops.Readable) -> Iterator[bytes]:
    while (piece := file.read(_PIECE)) != b"":
        if not isinstance(piece, bytes):
            raise InvalidInputError("a file must be opened in binary mode, and be blocking")
        yield piece


class Request:
    """One commit, checked, with its content in memory or staged. It does no I/O of its own.

    `admit_report` may refuse the report of a merge's conflict, by its size in bytes.
    """

    __slots__ = ("admit_report", "operations", "outcome", "receipt")

    def __init__(
        self,
        operations: Sequence[ops.Operation],
        key: str | None,
        admit_report: Callable[[int], None] = Applier.admit_report,
    ) -> None:
        self.operations, self.admit_report = operations, admit_report
        self.receipt = None if key is None else Receipt(key, operations)
        self.outcome: list[Record | None] | BaseException | None = None

    def docs(self) -> set[str]:
        return {op.doc for op in self.operations}

    def locks(self) -> set[str]:
        return self.docs() | {lock_name(self.receipt.key)} if self.receipt else self.docs()

    def apply(self, applier: Applier) -> list[Record | None]:
        if self.receipt and (replayed := self.receipt.replay(applier.writer)) is not None:
            return replayed
        applier.admit_report, applier.meter = self.admit_report, Meter(applier.writer)
        records = list(map(applier.apply, self.operations))
        applier.meter.settle()
        if self.receipt:
            self.receipt.keep(applier.writer, records)
        return records

    def result(self) -> list[Record | None]:
        if isinstance(self.outcome, list):
            return self.outcome
        raise self.outcome or UnavailableError("the write was interrupted, and may have landed")


def check_operations(operations: Sequence[ops.Operation]) -> None:
    limits.OPERATIONS_PER_COMMIT.check(len(operations))
    for op in operations:
        _check_operation(op)


class _Queue:
    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.waiting: deque[Request] = deque()


class Committer:
    """Requests wait in queues, and a group from the head of one shares a transaction."""

    def __init__(self, backend: Backend, nodes: Nodes, packer: Packer | None = None) -> None:
        self._packer = packer or Packer(backend, nodes)
        self._backend, self._nodes, self._bases = backend, nodes, Bases()
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._common = _Queue()
        self._by_doc: WeakValueDictionary[str, _Queue] = WeakValueDictionary()

    def commit(
        self,
        operations: Sequence[ops.Operation],
        key: str | None,
        admit_report: Callable[[int], None] = Applier.admit_report,
    ) -> list[Record | None]:
        check_operations(operations)
        if not any(map(needs_staging, operations)):
            return self._submit(Request(operations, key, admit_report))
        with ExitStack() as uploads:
            staged, kinds, sampled = [], dict[str, Kind](), list(map(_samples, operations))
            for op, own in zip(operations, sampled, strict=True):
                # Most of a close copy need not be hashed. But a key's digest tells staged content
                # from other, and a retry must come to the same one.
                similar = self._bases.find(own) if key is None else None
                is_staged = needs_staging(op) and not (similar and similar.is_close)
                staged.append(self._stage(op, kinds, uploads) if is_staged else op)
                note_kind(staged[-1], kinds)
            records = self._submit(Request(staged, key, admit_report))
        for own, record in zip(sampled, records, strict=True):
            if record:
                self._bases.note(own, record)
        return records

    def upload(self, doc: str, given: Kind, asked: Kind | None, made: Kind | None = None) -> Upload:
        """For content of the `given` kind. `made` is the kind of a document about to be made."""
        found = self._backend.read(lambda reader: reader.document(check_name(doc)))
        kind = choose_kind(
            given, asked and check_kind(asked), (found and found.kind) or made, False
        )
        check_cast(given, kind)
        return CappedUpload(self._backend, self._nodes, kind, doc)

    def _stage(
        self, op: ops.Operation, kinds: dict[str, Kind], uploads: ExitStack
    ) -> ops.Operation:
        field = _CONTENT_FIELDS[type(op)]
        content: Any = getattr(op, field)
        is_flat = isinstance(content, FLAT_TYPES)
        given = kind_of(content) if is_flat else "bytes"
        asked = getattr(op, "kind", None)
        upload = uploads.enter_context(self.upload(op.doc, given, asked, kinds.get(op.doc)))
        if is_flat:
            for start in range(0, len(content), _PIECE):
                upload.write(to_bytes(content[start : start + _PIECE], start))
        else:
            for piece in read_pieces(content):
                upload.write(piece)
        changed: dict[str, Any] = {field: upload.finish()}
        return replace(op, **changed)

    def queue_name(self, request: Request) -> str:
        """A busy document's writers wait by its name, and take no connection from the others."""
        is_common = self._backend.single_writer or not request.operations
        return "" if is_common else request.operations[0].doc

    def take_group(self, waiting: deque[Request]) -> list[Request]:
        """Where writes lock documents, no request is made to wait for one that it doesn't name."""
        if self._backend.single_writer:
            return [waiting.popleft() for _ in range(min(len(waiting), _MAX_GROUP))]
        group = [waiting.popleft()]
        docs = group[0].docs()
        while waiting and len(group) < _MAX_LOCKING_GROUP and waiting[0].docs() == docs:
            group.append(waiting.popleft())
        return group

    def _submit(self, request: Request) -> list[Record | None]:
        """Whoever gets the turn commits for all who are waiting."""
        name = self.queue_name(request)
        queue = self._by_doc.setdefault(name, _Queue()) if name else self._common
        waiting = queue.waiting
        try:
            waiting.append(request)
            with queue.turn:
                while request.outcome is None and request in waiting:
                    self.run(self.take_group(waiting))
        except BaseException:
            with suppress(ValueError):
                waiting.remove(request)
            raise
        return request.result()

    def run(self, group: list[Request]) -> None:
        """Sets the outcome of each request. One that fails does not harm the others."""
        if not self._run_together(group):
            for request in group:
                self._run_together([request])

    def _run_together(self, group: list[Request]) -> bool:
        """False if the group failed with nothing written, and is to be tried one by one."""
        is_applied = False

        def work(writer: Writer) -> tuple[list[Any], bool]:
            nonlocal is_applied
            applier = Applier(writer, self._nodes, self._bases)
            if len(group) == 1:
                return [group[0].apply(applier)], writer.wants_packing()
            outcomes, is_applied = [_apply_apart(request, applier) for request in group], True
            return outcomes, writer.wants_packing()

        locks = () if self._backend.single_writer else set[str]().union(*map(Request.locks, group))
        try:
            outcomes, wants_packing = self._backend.write(work, locks)
        except Exception as error:
            if len(group) > 1 and not isinstance(error, UnavailableError):
                if is_applied and not isinstance(error, HropeError):
                    raise  # a signal handler's, say: the others are told that they may have landed
                return False
            outcomes, wants_packing = [error] * len(group), False
        for request, outcome in zip(group, outcomes, strict=True):
            request.outcome = outcome
        if wants_packing:
            self._packer.request()
        return True


def kind_of_whole(content: "Flat | Staged") -> Kind:
    return content.tree.kind if isinstance(content, Staged) else kind_of(content)


def note_kind(op: ops.Operation, kinds: dict[str, Kind]) -> None:
    """That of the document which `op` may make, for the later operations of its commit."""
    if isinstance(op, ops.Write) and isinstance(op.content, (*FLAT_TYPES, Staged)):
        kinds.setdefault(op.doc, op.kind or kind_of_whole(op.content))


def _samples(op: ops.Operation) -> list[int]:
    content = getattr(op, "content", None)
    return samples(content) if isinstance(content, FLAT_TYPES) and len(content) <= LONGEST else []


def needs_staging(op: ops.Operation) -> bool:
    if type(op) not in _CONTENT_FIELDS:
        return False
    content = getattr(op, _CONTENT_FIELDS[type(op)])
    if isinstance(content, FLAT_TYPES):
        return len(content) >= STAGED_FROM_LENGTH
    return hasattr(content, "read") and not isinstance(content, RopeTree)


def _apply_apart(request: Request, applier: Applier) -> list[Record | None] | HropeError:
    try:
        with applier.writer.savepoint():
            return request.apply(applier)
    except HropeError as error:
        return error
