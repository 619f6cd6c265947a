"""The tools that read. Their docstrings and fields are what the model is told."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, takewhile
from typing import Annotated, Any

from pydantic import Field

from hropedb import AccessError, Database, InvalidInputError, LimitError, Snapshot
from hropedb.integrations.mcp.pages import from_line, page, rows
from hropedb.protocol.checks import check_name
from hropedb.sdk.tree_patches import file_patch
from hropedb.versioning.scope import Scope

Name = Annotated[str, Field(description="The full name of a document or tree.")]
FilePath = Annotated[str | None, Field(description="For a tree, the path of a file in it.")]
Version = Annotated[
    str, Field(description="A branch, tag or snapshot id. main~2 is two snapshots before main.")
]
Prefix = Annotated[str, Field(description="Only names that begin with this.")]
Offset = Annotated[int, Field(ge=0, description="To go on from where an answer was cut.")]

ID_DIGITS = 12
_CONTEXT_LINES = 3


class Workspace:
    """The part of a store that the tools may touch. Every name that they take passes through it."""

    def __init__(self, db: Database, prefix: str) -> None:
        self._db = db
        self.scope = Scope.of_segments(prefix) if prefix else Scope("")

    def _allowed(self, name: str) -> str:
        if not self.scope.covers(check_name(name)):
            raise self._refusal(name)
        return name

    def _refusal(self, name: str) -> AccessError:
        return AccessError(f"{name!r} is out of reach: names begin with {self.scope.prefix!r}")

    def _narrowed(self, prefix: str) -> Scope:
        """The names within reach that begin with `prefix`."""
        if prefix.startswith(self.scope.prefix):
            return Scope(prefix)
        if self.scope.prefix.startswith(prefix):
            return self.scope
        raise self._refusal(prefix)

    def _checkout(self, name: str, at: str) -> Snapshot:
        return self._db.checkout(self._allowed(name), at)


class Reading(Workspace):
    def list_documents(self, prefix: Prefix = "", offset: Offset = 0) -> str:
        """List documents and trees by name, one JSON object a line.

        A document is one text, such as a note, a prompt or a chat. A tree is a folder of files
        with one history: `read` lists its files.
        """
        scope = self._narrowed(prefix)
        own = self._db.list_docs(scope.also_doc, limit=1) if scope.also_doc else ()
        found = chain((d for d in own if scope.covers(d.name)), self._db.list_docs(scope.prefix))
        listed = (
            {
                "name": doc.name,
                "kind": "tree" if doc.kind == "bytes" and self._is_tree(doc.name) else doc.kind,
                "updated": doc.updated.isoformat(timespec="seconds"),
            }
            for doc in found
        )
        return page(rows(listed), offset, "There are no documents.")

    def _is_tree(self, name: str) -> bool:
        return any(self._checkout(name, each).is_tree for each in self._db.branches(name)[:1])

    def read(
        self,
        name: Name,
        path: FilePath = None,
        at: Version = "main",
        line: Annotated[int, Field(ge=1, description="The line to start at.")] = 1,
        offset: Offset = 0,
    ) -> str:
        """Read the exact text of a document, or of a file in a tree, now or in an earlier version.

        For a tree, with no `path` or with one that ends in a slash, it lists the files.
        """
        snapshot = self._checkout(name, at)
        if snapshot.kind == "tokens":
            raise InvalidInputError(f"{name!r} holds token ids, not text")
        tree, skipped = self._db.tree(name, at=snapshot), line - 1
        if snapshot.is_tree and (not path or path.endswith("/")):
            files = ({"path": f.path, "bytes": f.size_bytes} for f in tree.entries(path or ""))
            return page(from_line(rows(files), skipped), offset, "There are no files.")
        if path:
            with closing(tree.stream(path)) as pieces:
                return page(from_line(pieces, skipped), offset, "There is no text.")
        start = min(skipped, snapshot.measure("line"))
        with closing(snapshot.stream(start, unit="line")) as pieces:
            return page(pieces, offset, "There is no text.")

    def search(
        self,
        pattern: Annotated[str, Field(description="The text to find, within one line.")],
        prefix: Prefix = "",
        regex: Annotated[bool, Field(description="The pattern is in RE2's syntax.")] = False,
        ignore_case: Annotated[bool, Field(description="Match either case.")] = False,
        branch: Annotated[str | None, Field(description="Only this branch, not all.")] = None,
        offset: Offset = 0,
    ) -> str:
        """Find the lines that have a pattern, in all documents and in the files of all trees.

        Each hit is a JSON object, with the `name`, `path` and `line` to give to `read`.
        """

        def hits(start: str) -> Iterator[Any]:
            options: dict[str, Any] = {"regex": regex, "ignore_case": ignore_case, "branch": branch}
            yield from self._db.grep(pattern, prefix=start, **options)

        def own_hits(name: str) -> Iterator[Any]:
            """The store searches by the start of names, and so goes on to those out of reach."""
            try:
                yield from takewhile(lambda hit: hit.doc == name, hits(name))
            except LimitError as error:
                if str(error).startswith(repr(name)):
                    raise

        scope = self._narrowed(prefix)
        has_own = scope.also_doc and self._db.docs(scope.also_doc, limit=1) == [scope.also_doc]
        found = (
            {"name": h.doc, "branch": h.branch, "path": h.path, "line": h.line + 1, "text": h.text}
            for h in chain(own_hits(scope.also_doc) if has_own else (), hits(scope.prefix))
        )
        return page(rows(found), offset, "Nothing matches.")

    def history(
        self, name: Name, path: FilePath = None, at: Version = "main", offset: Offset = 0
    ) -> str:
        """List the snapshots of a document or tree, newest first, after a line of its branches.

        With `path`, only those that changed that file or folder.
        """
        head = self._checkout(name, at)
        snapshots = (
            {
                "snapshot": snapshot.id[:ID_DIGITS],
                "time": snapshot.time.isoformat(timespec="seconds"),
                "author": snapshot.author,
                "message": snapshot.message,
            }
            for snapshot in (self._db.tree(name, at=head).log(path) if path else head.log())
        )
        branches = {"branches": self._db.branches(name)}
        return page(rows(chain([branches], snapshots)), offset, "There are no more.")

    def diff(
        self,
        name: Name,
        old: Version = "main~1",
        new: Version = "main",
        path: FilePath = None,
        offset: Offset = 0,
    ) -> str:
        """Show what changed between two versions of a document or tree, as a unified diff.

        By default that is the last change on main. Give two branches to compare them.
        """
        before, after = self._checkout(name, old), self._checkout(name, new)
        if not (path or before.is_tree or after.is_tree):
            text = self._db.unified_diff(before, after, context=_CONTEXT_LINES)
            return page([text.encode() if isinstance(text, str) else text], offset, "No changes.")
        trees = self._db.tree(name, at=before), self._db.tree(name, at=after)
        folder = path.removesuffix("/") + "/" if path else ""
        patches = (
            file_patch(*trees, change, _CONTEXT_LINES)
            for change in trees[0].diff(trees[1])
            if any(f"{each}/".startswith(folder) for each in (change.path, change.old_path) if each)
        )
        return page(chain.from_iterable(patches), offset, "No changes.")
