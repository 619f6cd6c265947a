"""A connection to a store."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from typing import Any, Self

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_count, make_note
from hropedb.protocol.lines import Grep, Hit
from hropedb.protocol.service import (
    At,
    GcReport,
    Match,
    Quota,
    Retention,
    Service,
    Stats,
    VerifyReport,
)
from hropedb.protocol.times import to_microseconds
from hropedb.rope.content import Edit, Unit, Value
from hropedb.rope.value import Rope, unwrap
from hropedb.sdk.branch import Branch, Revision, commit, ref_in
from hropedb.sdk.chat import Chat, ChatAt
from hropedb.sdk.documents import DocumentWrites
from hropedb.sdk.folders import FolderReport
from hropedb.sdk.inputs import Progress, paged
from hropedb.sdk.listing import EraseReport, erase
from hropedb.sdk.metadata_reads import MetadataReads
from hropedb.sdk.prefixes import PrefixTree, build_prefix_tree
from hropedb.sdk.snapshot import Addressable, Snapshot, expire_checkouts
from hropedb.sdk.sync import back_up, synchronise
from hropedb.sdk.transaction import Transaction
from hropedb.sdk.tree import Tree
from hropedb.sync.report import SyncReport


def connect(
    location: str | os.PathLike[str],
    *,
    token: str | None = None,
    timeout: float = 60.0,
    create: bool = True,
) -> "Database":
    """Opens a folder, a server's `http(s)://` URL or a `postgresql://` URL, as a `Database`.

    `token` is the access token for a server. `timeout` is the longest silence of a server, of
    PostgreSQL or of a bucket, in seconds. It reads no documents, so it is quick for any store.
    Raises `NotFoundError` if there is no store and `create` is false, `InvalidInputError` for a
    store of a newer format, and `UnavailableError` if PostgreSQL can't be reached.
    """
    where = os.fspath(location)
    if where.startswith(("http://", "https://")):
        from hropedb.sdk.remote import RemoteService

        return Database(RemoteService(where, token=token, timeout=timeout))
    from hropedb.versioning.store import open_store

    return Database(open_store(where, create, timeout))


def _reach(
    other: "Database | str | os.PathLike[str]", create: bool
) -> AbstractContextManager["Database"]:
    if isinstance(other, Database):
        return nullcontext(other)
    if not isinstance(other, str | os.PathLike):
        raise InvalidInputError(f"expected a database or its location, not {type(other).__name__}")
    return connect(other, create=create)


class Database(DocumentWrites[Snapshot, Branch], MetadataReads):
    """A connection, from `connect`. Threads may share it, and it survives `fork()`.

    A write that returns is on disk. Every write takes `author`, `message` and `meta`, which are
    kept with it. With `expect`, the head that you last saw, it raises `ConflictError` if the branch
    has moved. With an `idempotency_key`, a repeat within 24 hours returns the first result.

    Any call may raise `UnavailableError` if the store can't be reached, `AccessError` if the access
    token lacks the right, `LimitError` past a limit or quota, and `CorruptionError` for damage.
    """

    def __init__(self, service: Service) -> None:
        self._service = service

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection, once any packing is done. The end of a `with` block calls it."""
        expire_checkouts()
        self._service.close()

    def _submit(self, operations: list[ops.Operation], key: str | None) -> Snapshot:
        return commit(self._service, operations, key)

    def _branch(self, doc: str, name: str) -> Branch:
        return Branch(self._service, doc, name)

    def _place(self, content: Any) -> At:
        if not isinstance(content, Addressable):
            raise InvalidInputError(
                f"expected a branch or a snapshot, not {type(content).__name__}"
            )
        return content._at_for(self._service)

    def branch(self, doc: str, name: str = "main") -> Branch:
        """The `Branch` of that name, after one look-up, or else `NotFoundError`."""
        if self._service.ref(doc, name).is_tag:
            raise NotFoundError(
                f"{name!r} of {doc!r} is a tag or label, not a branch: use checkout"
            )
        return self._branch(doc, name)

    def checkout(
        self, doc: str, at: Revision = "main", *, as_of: datetime | None = None
    ) -> Snapshot:
        """The snapshot of a branch, tag, label, id or id prefix; with `as_of`, what it held then.

        `main~2` is two first parents before `main`. Raises `NotFoundError` if there is none, or if
        gc has dropped it.
        """
        service = self._service
        ref = at if type(at) is str else ref_in(service, doc, at)
        as_of_us = None if as_of is None else to_microseconds(as_of, "as_of")
        record, content = service.resolve_with_content(At(doc, ref, as_of_us))
        return Snapshot(service, record, content, as_of is not None)

    def chat(
        self,
        doc: str,
        branch: str = "main",
        *,
        at: "Revision | None" = None,
        as_of: datetime | None = None,
    ) -> Chat:
        """A conversation: a text document of one JSON message a line, made on the first append.

        With `at`, a snapshot or tag, or with `as_of`, it is the chat as it was, for reading. This
        call does not touch the store.
        """
        if at is None and as_of is None:
            return Chat(self._service, doc, branch)
        if at is not None and branch != "main":
            raise InvalidInputError("give either a branch or `at`")
        ref = branch if at is None else ref_in(self._service, doc, at)
        return ChatAt(self._service, At(doc, ref, to_microseconds(as_of, "as_of")))

    def tree(
        self,
        doc: str,
        branch: str = "main",
        *,
        at: "Revision | None" = None,
        as_of: datetime | None = None,
    ) -> Tree:
        """A folder's files as one document, made on the first commit. This call does no I/O.

        With `at`, a tag, id or snapshot, or with `as_of`, it is that version, for reading.
        """
        if at is not None and branch != "main":
            raise InvalidInputError("give either `branch` or `at`")
        ref = branch if at is None else ref_in(self._service, doc, at)
        version = At(doc, ref, to_microseconds(as_of, "as_of"))
        return Tree(self._service, doc, branch, None if at is None and as_of is None else version)

    def transaction(self, *, idempotency_key: str | None = None) -> Transaction:
        """Begins a `Transaction`, for a `with` block. Its writes land together at the block's end.

        This call does not touch the store. The key is that of the whole transaction.
        """
        return Transaction(self._service, idempotency_key)

    def lcp(
        self, a: Addressable, b: Addressable, *, unit: Unit | None = None, block_size: int = 1
    ) -> int:
        """The length of the longest common prefix of two branches or snapshots, in `unit`.

        It is rounded down to a multiple of `block_size`, and takes logarithmic time. Raises
        `InvalidInputError` if their kinds differ.
        """
        return self._service.lcp(self._place(a), self._place(b), unit, block_size)

    def diff(self, a: Addressable, b: Addressable, *, unit: Unit | None = None) -> list[Edit]:
        """The edits that turn `a` into `b`, counted in `unit`, as `Branch.edit` takes them.

        It skips all that the two share. Raises `InvalidInputError` if their kinds differ.
        """
        return self._service.diff(self._place(a), self._place(b), unit)

    def unified_diff(self, a: Addressable, b: Addressable, *, context: int = 3) -> Any:
        """What changed from `a` to `b`, as `patch` and `git apply` read it: empty if nothing.

        It is a str, or bytes for content of that kind. `context` is the number of unchanged lines
        around each change, and tokens count as one a line. Only the changes and their context are
        read. Raises `InvalidInputError` if the kinds differ.
        """
        lines = check_count(context, "context")
        return self._service.unified_diff(self._place(a), self._place(b), lines)

    def grep(
        self,
        pattern: str,
        *,
        prefix: str = "",
        regex: bool = False,
        ignore_case: bool = False,
        role: str | None = None,
        branch: str | None = None,
        context: int = 0,
        limit: int | None = None,
    ) -> Iterator[Hit]:
        """Every line that has `pattern`, in each branch's head, of the documents under `prefix`.

        `db.grep("refund", prefix="runs/", role="user")` finds what users said. With `regex` the
        pattern is in RE2's syntax. `context` asks for so many lines on each side. It scans where
        the data is, a page at a time, and passes over tokens and binary content. Raises
        `InvalidInputError` for a malformed pattern.
        """
        lines = check_count(context, "context")
        wanted = Grep(pattern, bool(regex), bool(ignore_case), role, branch, lines)
        return paged(lambda cursor, size: self._service.grep(wanted, prefix, cursor, size), limit)

    def match(
        self, content: Value | Rope | Addressable, *, prefix: str = "", block_size: int = 1
    ) -> Match | None:
        """The head under `prefix` that shares the longest prefix with `content`, as a `Match`.

        It is None if no branch there has the content's kind. The length is rounded down to a
        multiple of `block_size`. The first call for a prefix sorts its heads, and later ones take
        logarithmic time.
        """
        if isinstance(content, Addressable):
            return self._service.match(None, self._place(content), prefix, block_size)
        return self._service.match(unwrap(content), None, prefix, block_size)

    def prefix_tree(self, heads: Iterable[Addressable], *, block_size: int = 1) -> PrefixTree:
        """What `heads` share, as a `PrefixTree`, with the order that visits them depth first.

        It sorts them, and each comparison takes logarithmic time. Lengths are rounded down to a
        multiple of `block_size`. Raises `InvalidInputError` if their kinds differ.
        """
        found = self._service.sort(list(map(self._place, heads)), block_size)
        return build_prefix_tree(self._service, found)

    def erase(self, prefix: str, *, dry_run: bool = False) -> EraseReport:
        """Purges every document under `prefix`, deleted ones too, with attributes and labels.

        The prefix is of whole segments, so `users/17` never takes in `users/170`, and it must not
        be empty. There is no undo. Up to 1,000 documents go in a commit: if it is interrupted, call
        it again. `gc` and then `compact` take the content off the disk.
        """
        return erase(self._service, prefix, dry_run)

    def protect_label(self, name: str, *, prefix: str = "", protected: bool = True) -> None:
        """Reserves the label `name`, in documents under `prefix`, for tokens that have that right.

        Those are admins', and those made with `--label NAME`. Through a server it needs an admin's.
        """
        self._service.protect_label(name, prefix, bool(protected))

    def push(
        self,
        other: "Database | str | os.PathLike[str]",
        *,
        prefix: str = "",
        docs: Iterable[str] | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Gives `other` the branches, tags and history that it lacks, and returns a `SyncReport`.

        `other` is a database or its location. `prefix` or `docs` selects a part, and `progress` is
        told the bytes done and in all. Only missing content travels, and nothing is deleted or
        overwritten. Raises `SyncConflictError`, after doing the rest, if a branch has diverged.
        """
        with _reach(other, create=True) as target:
            return synchronise(self._service, target._service, prefix, docs, progress)

    def pull(
        self,
        other: "Database | str | os.PathLike[str]",
        *,
        prefix: str = "",
        docs: Iterable[str] | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Like `push`, from `other` to here. Raises `NotFoundError` if there is no store there."""
        with _reach(other, create=False) as source:
            return synchronise(source._service, self._service, prefix, docs, progress)

    def import_folder(
        self,
        folder: str | os.PathLike[str],
        *,
        prefix: str = "",
        exclude: Iterable[str] = (),
        author: str | None = None,
        message: str | None = None,
        progress: Progress | None = None,
    ) -> FolderReport:
        """Puts each new or changed file under `folder` into the document `prefix`/path.

        It leaves out what the `exclude` patterns match, as in a `.gitignore`. It reads every file,
        and returns a `FolderReport`. One file's failure raises nothing: it is in the report's
        `failed`.
        """
        from hropedb.sdk.folders.importing import import_folder

        return import_folder(
            self._service, folder, prefix, make_note(author, message), progress, exclude
        )

    def extract(
        self,
        folder: str | os.PathLike[str],
        *,
        prefix: str = "",
        exclude: Iterable[str] = (),
        at: str = "main",
        as_of: datetime | None = None,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> FolderReport:
        """Writes a branch or tag of each document `prefix`/path to `folder`/path.

        It leaves out the paths that the `exclude` patterns match, as in a `.gitignore`. It replaces
        a different file only with `overwrite`. It returns a `FolderReport`, whose `failed` has the
        files that it could not write.
        """
        from hropedb.sdk.folders.extracting import extract

        time_us = to_microseconds(as_of, "as_of")
        return extract(self._service, folder, prefix, at, time_us, overwrite, progress, exclude)

    def retention(self) -> dict[str, Retention]:
        """The `Retention` rule of each name prefix that has one, in one read."""
        return self._service.retention()

    def set_retention(
        self,
        prefix: str = "",
        *,
        keep_last: int | None = None,
        max_age: timedelta | None = None,
        max_idle: timedelta | None = None,
        undo_window: timedelta | None = None,
    ) -> None:
        """Stores the rule that gc applies under `prefix`. With no values, it removes the rule.

        `Retention` describes the values. Nothing is dropped until gc runs. Raises
        `InvalidInputError` for a count below 1, or a negative time.
        """
        self._service.set_retention(prefix, Retention(keep_last, max_age, max_idle, undo_window))

    def quotas(self) -> dict[str, Quota]:
        """The `Quota` of each name prefix that has one, with its use, in one read."""
        return self._service.quotas()

    def set_quota(self, prefix: str, *, max_bytes: int | None) -> None:
        """Caps the bytes stored under `prefix`, which is of whole segments. None removes the cap.

        A write past it raises `LimitError`. A new quota first counts the snapshots that are there.
        Raises `InvalidInputError` for a negative size.
        """
        self._service.set_quota(prefix, max_bytes)

    def stats(self, prefix: str = "") -> Stats:
        """Counts the documents, snapshots and bytes under `prefix`, and returns `Stats`.

        For the whole store it reads only what has changed since the last gc. With a prefix, it
        reads all that it counts.
        """
        return self._service.stats(prefix)

    def verify(self) -> VerifyReport:
        """Reads and checks the whole store, and returns a `VerifyReport`.

        Damage raises nothing: it is in the report's `problems`, which is empty for a sound store.
        """
        return self._service.verify()

    def gc(self, *, dry_run: bool = False) -> GcReport:
        """Applies retention, drops what nothing reaches, packs the rest, and returns a `GcReport`.

        With `dry_run` it only reports. It runs beside readers and writers. It reads what has
        changed since the last gc, or every pack if a snapshot was dropped. Raises `CorruptionError`
        if it meets damage.
        """
        expire_checkouts()
        return self._service.gc(bool(dry_run))

    def compact(self) -> None:
        """Returns free space to the system, and overwrites what gc has dropped.

        It writes the store out afresh, so it needs room for a second copy. Raises
        `UnavailableError` if another process has a folder store open.
        """
        self._service.compact()

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Copies the store, while it is in use, into a new or empty `folder`, which is a store.

        A folder store is copied whole, as it is at one moment. From PostgreSQL it copies what
        `push` does, and the retention rules. Raises `AlreadyExistsError` if the folder is not
        empty, and `InvalidInputError` through a server.
        """
        back_up(self._service, os.fspath(folder))
