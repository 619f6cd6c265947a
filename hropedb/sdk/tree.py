"""Trees: a folder's files, with one history."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, Generic, Self, TypeAlias, TypeVar, Unpack

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_name, check_ref_name
from hropedb.protocol.service import At, Service
from hropedb.protocol.trees import FileChange, FileInfo, Mode, check_path, require_tree
from hropedb.rope.content import check_range
from hropedb.sdk.branch import Branch, BranchWrites, Revision, ref_in
from hropedb.sdk.folders.listing import list_tree
from hropedb.sdk.inputs import Progress, WriteOptions, paged, spell_out_options, split_options
from hropedb.sdk.snapshot import Addressable, Snapshot
from hropedb.storage.records import Record

R = TypeVar("R")

Files: TypeAlias = Mapping[str, str | bytes | ops.Readable | None]
"""By path: text, which is stored as UTF-8, bytes, a binary file, or None for no file."""

Folder: TypeAlias = str | os.PathLike[str]


@spell_out_options
class TreeWrites(Addressable, Generic[R]):
    """A tree, for immediate use or for a transaction, as its branch is."""

    branch: BranchWrites[R]
    """For what trees share with other documents, such as `moves` and `delete`."""

    _service: Service
    _fixed: At | None = None

    def _sibling(self, name: str) -> Self:
        raise NotImplementedError

    def _after_commit(self, action: Callable[[Record], None], result: R) -> None:
        """Calls `action` with the snapshot of the write that has just given `result`."""
        raise NotImplementedError

    def _at(self) -> At:
        return self._fixed or self.branch._at()

    def _at_for(self, service: Service) -> At:
        if not self._fixed:
            return self.branch._at_for(service)
        is_plain = service is self._service and self._fixed.as_of_us is None
        return self._fixed if is_plain else self.head._at()

    def _writable(self) -> BranchWrites[R]:
        if self._fixed:
            raise InvalidInputError(f"{self!r} can't be written to: open a branch, or fork it")
        return self.branch

    def _head_if_made(self) -> Record | None:
        """None if there is no such document yet. A wrong branch or snapshot is still an error."""
        try:
            return require_tree(self._service.resolve(self._at()))
        except NotFoundError:
            doc = self.branch.doc
            if self._fixed or doc in [d.name for d in self._service.docs(doc, None, 1).items]:
                raise
            return None

    @property
    def head(self) -> Snapshot:
        """The snapshot that the tree stands for now."""
        return Snapshot(self._service, require_tree(self._service.resolve(self._at())))

    def files(self, prefix: str = "") -> list[str]:
        """The paths that begin with `prefix`, sorted. It reads the index and no content."""
        return [file.path for file in self.entries(prefix)]

    def entries(self, prefix: str = "", *, recursive: bool = True) -> list[FileInfo]:
        """Like `files`, with each one's mode, size and SHA-256.

        Without `recursive`, all that lies below a further `/` is one entry of the mode "folder".
        A tree that has no commit yet has no files.
        """
        try:
            return list(list_tree(self._service, self._at(), prefix, recursive))
        except NotFoundError:
            if self._head_if_made():
                raise
            return []

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """A file's bytes, from `start` up to `stop`, or a link's target.

        Raises `NotFoundError` if there is no such file. It reads only the range.
        """
        with closing(self.stream(path, start, stop)) as pieces:
            return b"".join(pieces)

    def stream(
        self, path: str, start: int = 0, stop: int | None = None
    ) -> Generator[bytes, None, None]:
        """The same as `read`, in pieces of up to 1 MiB. Writes and gc can't disturb it."""
        part = check_range(start, stop, None)
        return self._service.stream(self._at(), *part, None, check_path(path)).chunks

    def log(self, path: str | None = None, *, limit: int | None = None) -> Iterator[Snapshot]:
        """Snapshots, newest first: all, or those that changed the file or folder `path`."""
        at, service = self._at(), self._service
        if path is None:
            found = paged(lambda cursor, size: service.log(at, cursor, size), limit)
        else:
            place = check_path(path.removesuffix("/") if isinstance(path, str) else path)
            found = paged(lambda cursor, size: service.tree_log(at, place, cursor, size), limit)
        return (Snapshot(service, record) for record in found)

    def diff(self, other: Revision, *, renames: bool = True) -> list[FileChange]:
        """The changes that turn this tree into `other`, by path. It skips what the two share.

        `other` is any tree or its snapshot, or a branch, tag or id of this one. A deleted and an
        added file that are at least half alike are one rename, unless `renames` is False.
        """
        doc, service = self.branch.doc, self._service
        to = other._at_for(service) if isinstance(other, Addressable) else At(doc, other)
        return service.tree_diff(self._at(), to, bool(renames))

    def commit(
        self,
        files: Files | None = None,
        *,
        modes: Mapping[str, Mode] | None = None,
        renames: Mapping[str, str] | None = None,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Makes one snapshot, and on the first commit the tree. The work grows with the change.

        It applies `renames` (old path to new), then `files` (None deletes), then `modes`. A file
        that is written again stays executable. The content of a "link" is its target. Raises
        `NotFoundError` for a missing file, and `InvalidInputError` if a path would be both a file
        and a folder.
        """
        from hropedb.sdk.archive import check_mapping, split_files

        inline, archive = split_files(files, "files")
        more = {
            "modes": check_mapping(modes, "modes"),
            "renames": check_mapping(renames, "renames"),
        }
        return self._writable()._do(ops.CommitTree, options, files=inline, archive=archive, **more)

    def merge(
        self,
        source: Revision,
        *,
        resolved: Files | None = None,
        modes: Mapping[str, Mode] | None = None,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Merges file by file, following renames, and by line within a file; or fast-forwards.

        Raises `TreeConflictError`, which lists every conflict. Call it again with `resolved`
        giving the content, or None, for each of their paths. `modes` is as in `commit`.
        """
        from hropedb.sdk.archive import check_mapping, split_files

        inline, archive = split_files(resolved, "resolved")
        return self._writable()._do(
            ops.MergeTree,
            options,
            source=ref_in(self._service, self.branch.doc, source),
            resolved=inline,
            archive=archive,
            modes=check_mapping(modes, "modes"),
        )

    def reset(self, at: Revision, **options: Unpack[WriteOptions]) -> R:
        """Moves the branch to another snapshot, in constant time. No folder changes."""
        return self._writable().reset(at, **options)

    def tag(self, name: str, *, at: "Revision | None" = None, **options: Unpack[WriteOptions]) -> R:
        """Names this snapshot, or `at`, for good. Raises `AlreadyExistsError` for a used name."""
        return self.branch.tag(name, at=self if at is None and self._fixed else at, **options)

    def fork(
        self, name: str, at: "Revision | None" = None, **options: Unpack[WriteOptions]
    ) -> Self:
        """A new branch, in constant time, at this snapshot unless `at` is given."""
        self.branch.fork(name, self if at is None and self._fixed else at, **options)
        return self._sibling(name)

    def status(self, folder: Folder, *, exclude: Iterable[str] = ()) -> list[FileChange]:
        """What `save` would commit. It writes nothing, and reads only files that may differ."""
        from hropedb.sdk.folders.saving import Comparison

        return Comparison(self._service, self._head_if_made(), folder, exclude).changes()

    def save(
        self,
        folder: Folder,
        *,
        exclude: Iterable[str] = (),
        progress: Progress | None = None,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Commits the folder as it stands, and returns the snapshot.

        It leaves out `.git`, what `.gitignore` files name unless the tree has it already, and what
        the `exclude` patterns match. It reads only the files that changed since the last save or
        restore. If nothing changed and no option of a write is given, it returns the head.
        """
        from hropedb.sdk.folders.saving import Comparison

        branch, key = self._writable(), split_options(**options)[2]
        try:
            head = require_tree(self._service.resolve(At(branch.doc, branch.name)))
        except NotFoundError:  # the commit makes the tree, or says what is missing
            head = None
        # A repeat must be the same write, though the first try has changed the head.
        saving = Comparison(self._service, head, folder, exclude, is_whole=self._has_key(key))
        is_plain = isinstance(branch, Branch) and not any(options.values())
        if head and is_plain and saving.is_unchanged:
            result: Any = Snapshot(self._service, head)
        else:
            result = branch._do(ops.CommitTree, options, **saving.operation_fields(progress))
        self._after_commit(saving.remember, result)
        return result  # type: ignore[no-any-return]

    def _has_key(self, key: str | None) -> bool:
        return key is not None

    def __repr__(self) -> str:
        where = f"at {self._fixed.ref!r}" if self._fixed else repr(self.branch.name)
        return f"<Tree {where} of {self.branch.doc!r}>"


class Tree(TreeWrites[Snapshot]):
    """A folder's files, with one history. Every call looks at the head as it is then."""

    branch: Branch

    def __init__(self, service: Service, doc: str, branch: str, fixed: At | None = None) -> None:
        self._service, self._fixed = service, fixed
        self.branch = Branch(service, check_name(doc), check_ref_name(branch))

    def _sibling(self, name: str) -> Self:
        return type(self)(self._service, self.branch.doc, name)

    def _after_commit(self, action: Callable[[Record], None], result: Snapshot) -> None:
        action(result._record)

    def restore(
        self,
        folder: Folder,
        *,
        force: bool = False,
        exclude: Iterable[str] = (),
        progress: Progress | None = None,
    ) -> list[FileChange]:
        """Makes the folder equal the tree, and returns what it changed there.

        It touches only the files that differ, and leaves alone those that `save` would ignore.
        If it would destroy a change made since the last save or restore, it raises `ConflictError`
        before it writes anything, unless `force` is set. It never writes outside the folder.
        """
        from hropedb.sdk.folders.restoring import restore

        return restore(self._service, self.head._record, folder, force, exclude, progress)
