"""From a list of operations to one durable transaction, which concurrent writers may share."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from hropedb import forking, limits
from hropedb.errors import HropeError, InvalidInputError, UnavailableError
from hropedb.rope.content import FLAT_TYPES, Kind, check_cast, check_kind, kind_of, to_bytes
from hropedb.rope.tree import Tree
from hropedb.storage.backend import Backend, Writer
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Record
from hropedb.storage.upload import Staged, Upload
from hropedb.versioning import operations as ops
from hropedb.versioning.apply import Applier, choose_kind
from hropedb.versioning.checks import check_id, check_name, check_ref_name
from hropedb.versioning.idempotency import Receipt, lock_name

STAGED_FROM_LENGTH = 256 << 10
"""Content this long is hashed and compressed before the write lock is taken."""

_PIECE = 1 << 20
_MAX_GROUP = 256
_CONTENT_FIELDS = {ops.Write: "content", ops.Append: "content", ops.Merge: "resolved"}


def check_operation(op: ops.Operation) -> None:
    check_name(op.doc)
    check_ref_name(op.branch)
    if op.expect is not None:
        op.expect = check_id(op.expect, "expect")
    if isinstance(op, ops.Fork):
        check_ref_name(op.name)
    elif isinstance(op, (ops.Write, ops.Append)) and op.kind is not None:
        check_kind(op.kind)


def read_pieces(file: ops.Readable) -> Iterator[bytes]:
    while (piece := file.read(_PIECE)) != b"":
        if not isinstance(piece, bytes):
            raise InvalidInputError("a file must be opened in binary mode, and be blocking")
        yield piece


class Request:
    """One commit, checked, with its content in memory or staged. It does no I/O of its own."""

    __slots__ = ("operations", "outcome", "receipt")

    def __init__(self, operations: Sequence[ops.Operation], key: str | None) -> None:
        self.operations = operations
        self.receipt = None if key is None else Receipt(key, operations)
        self.outcome: list[Record | None] | BaseException | None = None

    def locks(self) -> set[str]:
        names = {op.doc for op in self.operations}
        return names | {lock_name(self.receipt.key)} if self.receipt else names

    def apply(self, applier: Applier) -> list[Record | None]:
        if self.receipt and (replayed := self.receipt.replay(applier.writer)) is not None:
            return replayed
        records = list(map(applier.apply, self.operations))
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
        check_operation(op)


class Committer:
    def __init__(self, backend: Backend, nodes: Nodes) -> None:
        self._backend, self._nodes = backend, nodes
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._turn = threading.Lock()
        self._waiting: deque[Request] = deque()

    def commit(self, operations: Sequence[ops.Operation], key: str | None) -> list[Record | None]:
        check_operations(operations)
        if not any(map(needs_staging, operations)):
            return self._submit(Request(operations, key))
        with ExitStack() as uploads:
            staged, kinds = [], dict[str, Kind]()
            for op in operations:
                staged.append(op := self._stage(op, kinds, uploads) if needs_staging(op) else op)
                if isinstance(op, ops.Write) and isinstance(op.content, (*FLAT_TYPES, Staged)):
                    own = (
                        op.content.tree.kind
                        if isinstance(op.content, Staged)
                        else kind_of(op.content)
                    )
                    kinds.setdefault(op.doc, op.kind or own)
            return self._submit(Request(staged, key))

    def upload(self, doc: str, given: Kind, asked: Kind | None, made: Kind | None = None) -> Upload:
        """For content of the `given` kind. `made` is the kind of a document about to be made."""
        found = self._backend.read(lambda reader: reader.document(check_name(doc)))
        kind = choose_kind(
            given, asked and check_kind(asked), (found and found.kind) or made, False
        )
        check_cast(given, kind)
        return Upload(self._backend, self._nodes, kind)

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

    def _submit(self, request: Request) -> list[Record | None]:
        """Whoever gets the turn commits for all who are waiting."""
        if not self._backend.single_writer:
            self.run([request])
            return request.result()
        waiting = self._waiting
        try:
            waiting.append(request)
            with self._turn:
                while request.outcome is None and request in waiting:
                    self.run([waiting.popleft() for _ in range(min(len(waiting), _MAX_GROUP))])
        except BaseException:
            with suppress(ValueError):
                waiting.remove(request)
            raise
        return request.result()

    def run(self, group: list[Request]) -> None:
        """Sets the outcome of each request. One that fails does not harm the others."""
        if not self._backend.single_writer or not self._run_together(group):
            for request in group:
                self._run_together([request])

    def _run_together(self, group: list[Request]) -> bool:
        def work(writer: Writer) -> tuple[list[Any], bool]:
            applier = Applier(writer, self._nodes)
            if len(group) == 1:
                return [group[0].apply(applier)], writer.wants_packing()
            return [_apply_apart(request, applier) for request in group], writer.wants_packing()

        locks = () if self._backend.single_writer else group[0].locks()
        try:
            outcomes, wants_packing = self._backend.write(work, locks)
        except Exception as error:
            if len(group) > 1 and not isinstance(error, UnavailableError):
                return False  # to be tried one by one, unless the disk failed and they may be on it
            outcomes, wants_packing = [error] * len(group), False
        for request, outcome in zip(group, outcomes, strict=True):
            request.outcome = outcome
        if wants_packing:
            # The commit has landed whatever happens here, and the next one tries again.
            with suppress(HropeError, MemoryError):
                self._nodes.pack_pile(self._backend)
        return True


def needs_staging(op: ops.Operation) -> bool:
    if type(op) not in _CONTENT_FIELDS:
        return False
    content = getattr(op, _CONTENT_FIELDS[type(op)])
    if isinstance(content, FLAT_TYPES):
        return len(content) >= STAGED_FROM_LENGTH
    return hasattr(content, "read") and not isinstance(content, Tree)


def _apply_apart(request: Request, applier: Applier) -> list[Record | None] | HropeError:
    try:
        with applier.writer.savepoint():
            return request.apply(applier)
    except HropeError as error:
        return error
