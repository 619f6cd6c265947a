"""One page of a search: the hits in order of document, branch, file and line."""

import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hropedb import limits
from hropedb.errors import InvalidInputError, LimitError
from hropedb.protocol.checks import check_count, check_line
from hropedb.protocol.lines import Grep, Hit
from hropedb.protocol.service import Page
from hropedb.protocol.trees import is_tree
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Document, Record
from hropedb.versioning.grep.pattern import Said, role_of
from hropedb.versioning.grep.scan import Findings, Scan
from hropedb.versioning.scope import Scope
from hropedb.versioning.trees.layout import StoredTree
from hropedb.versioning.view import View

PAGE_SECONDS = 0.5
"""A page ends after about so long, with whatever it has, so that no search holds a thread."""

_DOCUMENTS_AT_ONCE = 100


class Position(NamedTuple):
    """The next line to look at. `path` is that of a file in a tree."""

    doc: str = ""
    branch: str = ""
    path: str = ""
    line: int = 0

    def cursor(self) -> str:
        return urlsafe_b64encode(json.dumps(self).encode()).decode()

    @staticmethod
    def of(cursor: str | None) -> "Position":
        if cursor is None:
            return Position()
        with suppress(ValueError, TypeError, RecursionError):
            *names, line = position = Position._make(json.loads(urlsafe_b64decode(cursor)))
            check_count(line, "the line")
            "".join(names).encode()
            return position
        raise InvalidInputError("that cursor is not one of this search")


def search_page(
    view: View, findings: Findings, grep: Grep, scope: Scope, cursor: str | None, limit: int
) -> Page[Hit]:
    limits.CONTEXT_LINES.check(check_count(grep.context, "context"))
    check_line(grep.role or "", "the role")
    hits, deadline = list[Hit](), time.monotonic() + PAGE_SECONDS
    start, size = Position.of(cursor), 0
    for hit, following in _Search(view, findings, grep).steps(scope, start):
        if hit:
            hits.append(hit)
            size += len(hit.text) + sum(map(len, (*hit.before, *hit.after)))
        is_late = time.monotonic() > deadline and following > start
        if len(hits) == limit or is_late or size > limits.ANSWER_BYTES.most // 16:
            return Page(hits, following.cursor())
    return Page(hits, None)


Step = tuple[Hit | None, Position]
"""A hit or just progress, and the position to go on from."""


class _Search:
    def __init__(self, view: View, findings: Findings, grep: Grep) -> None:
        self._view, self._grep, self._pattern = view, grep, findings.pattern
        self._scan = Scan(view, findings)

    def _documents(self, scope: Scope, first: str) -> Iterator[Document]:
        reader = self._view.reader
        if first and scope.covers(first) and (doc := reader.document(first)):
            yield doc
        while page := scope.documents(reader, first, _DOCUMENTS_AT_ONCE):
            yield from page
            first = page[-1].name

    def steps(self, scope: Scope, start: Position) -> Iterator[Step]:
        for doc in self._documents(scope, start.doc):
            for ref in self._view.live_refs(doc) if doc.kind in ("text", "bytes") else ():
                at = max(Position(doc.name, ref.name), start)
                is_wanted = not ref.is_tag and self._grep.branch in (None, ref.name)
                if is_wanted and at[:2] == (doc.name, ref.name):
                    head = self._view.head(doc, ref)
                    try:
                        yield from self._in_head(head, at)
                    except LimitError as error:
                        raise LimitError(f"{doc.name!r} can't be searched: {error}") from None
            yield None, Position(doc.name, "\U0010ffff" * 2)

    def _in_head(self, head: Record, at: Position) -> Iterator[Step]:
        rope = self._view.tree(head)
        if not is_tree(head):
            yield from self._in_content(head, rope, at, is_stored=True)
            return
        for file, lines in self._scan.files(rope, StoredTree(rope).walk(start=at.path)):
            here = max(at._replace(path=file.path, line=0), at)
            if lines is None:
                yield from self._in_content(head, file.rope(), here, is_stored=False)
            elif lines := [line for line in lines if line >= here.line]:
                yield from self._hits(head, file.rope(), here, lines)
            else:
                yield None, here._replace(line=file.size_bytes + 1)

    def _in_content(
        self, head: Record, rope: RopeTree, at: Position, is_stored: bool
    ) -> Iterator[Step]:
        for lines, stop in self._scan.lines(rope, at.line, is_stored):
            yield from self._hits(head, rope, at, lines)
            yield None, at._replace(line=stop)

    def _hits(self, head: Record, rope: RopeTree, at: Position, lines: list[int]) -> Iterator[Step]:
        def said(start: int, stop: int) -> tuple[str, ...]:
            numbers = range(max(start, 0), min(stop, rope.measure("line")))
            each = (Said.of(rope.read(*rope.byte_range(n, n + 1, "line"))) for n in numbers)
            return tuple(one.shown(0) for one in each)

        context = self._grep.context
        for line in lines:
            data, hit = rope.read(*rope.byte_range(line, line + 1, "line")), None
            if self._grep.role in (None, role := role_of(data)):
                text, path = self._pattern.shown(data), at.path or None
                around = said(line - context, line), said(line + 1, line + 1 + context)
                hit = Hit(at.doc, at.branch, line, text, head.id, role, path, *around)
            yield hit, at._replace(line=line + 1)
