"""Merging, with conflicts resolved on the page, and writing to a branch that may have moved."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple

from starlette.responses import Response

from hropedb.errors import (
    Conflict,
    ConflictError,
    FileConflict,
    InvalidInputError,
    MergeConflictError,
    NotFoundError,
    TreeConflictError,
)
from hropedb.protocol.service import At
from hropedb.protocol.trees import is_tree
from hropedb_server.console.history import differences
from hropedb_server.console.page import Pages
from hropedb_server.console.places import find_place, signed
from hropedb_server.console.rendering import go_to
from hropedb_server.http.call import Call

pages = Pages()


class Question(NamedTuple):
    """A conflict, as the page asks about it. One that is about a whole file has no `region`."""

    file: FileConflict | None
    region: Conflict | None


def from_browser(text: str, like: str | bytes) -> str:
    """A browser sends every line end as CR LF. They become those of the text that is replaced."""
    has_crlf = "\r\n" in like if isinstance(like, str) else b"\r\n" in like
    return text if has_crlf else text.replace("\r\n", "\n")


def _questions(error: MergeConflictError) -> Iterator[Question]:
    if not isinstance(error, TreeConflictError):
        yield from (Question(None, region) for region in error.conflicts)
        return
    for file in error.conflicts:
        regions = [region for region in file.regions if isinstance(region, Conflict)]
        yield from [Question(file, region) for region in regions] or [Question(file, None)]


class _Answers:
    """The form's answers, taken in the order of the questions."""

    def __init__(self, fields: dict[str, str]) -> None:
        self._fields, self._numbers = fields, count()

    def _next(self) -> tuple[str, str]:
        number = next(self._numbers)
        if not (choice := self._fields.get(f"choice-{number}")):
            raise InvalidInputError(f"choose what to keep in conflict {number + 1}")
        return choice, self._fields.get(f"text-{number}", "")

    def keeps_ours(self) -> bool:
        return self._next()[0] == "ours"

    def _chosen(self, region: Any) -> Iterable[Any]:
        if not isinstance(region, Conflict):
            return [region]
        choice, text = self._next()
        if choice == "written" and not isinstance(region.ours, list):
            text = from_browser(text, region.ours)
            return [text if isinstance(region.ours, str) else text.encode()]
        sides = {"ours": [region.ours], "theirs": [region.theirs]}
        return sides.get(choice, [region.ours, region.theirs])

    def content(self, regions: Sequence[Any]) -> Any:
        pieces = [piece for region in regions for piece in self._chosen(region)]
        return list(chain(*pieces)) if isinstance(pieces[0], list) else pieces[0][:0].join(pieces)


def _resolution(call: Call, doc: str, error: MergeConflictError, answers: _Answers) -> Any:
    """The arguments with which the merge goes through."""
    if not isinstance(error, TreeConflictError):
        return {"resolved": answers.content(error.regions)}
    files: dict[str, bytes | None] = {}
    modes = {}
    for file in error.conflicts:
        if file.regions:
            files[file.path] = answers.content(file.regions)
            continue
        side = call.db.tree(doc, at=error.ours if answers.keeps_ours() else error.theirs)
        for path in filter(None, (file.path, file.other_path)):
            files[path] = None
            with suppress(NotFoundError):
                files[path] = side.read(path)
                modes[path] = side.entries(path, recursive=False)[0].mode
    return {"resolved": files, "modes": modes}


def _merge(call: Call, doc: str, into: str, source: str, **options: Any) -> None:
    has_files = is_tree(call.service.resolve(At(doc, into)))
    target = call.db.tree(doc, into) if has_files else call.db.branch(doc, into)
    target.merge(source, **options)


def _try_merge(call: Call, doc: str, into: str, source: str, is_spare: bool = False) -> Response:
    """A `source` that `is_spare` only holds a write that came late, and goes once it is merged."""
    try:
        _merge(call, doc, into, source, **signed(call))
    except MergeConflictError as error:
        asked = {"source": source, "ours": error.ours, "theirs": error.theirs, "spare": is_spare}
        questions = list(_questions(error))
        return find_place(call, doc, into).render(
            call, "conflicts", 409, questions=questions, asked=asked
        )
    if is_spare:
        call.db.branch(doc, source).delete()
    return go_to("open", doc=doc, at=into)


def land(call: Call, doc: str, branch: str, base: str, write: Callable[[str], None]) -> Response:
    """`write` commits to the branch that it is given, expecting `base`.

    If `branch` has moved, the write goes to a new branch at `base`, which is then merged. So both
    texts are stored before anyone is asked to choose.
    """
    try:
        write(branch)
    except ConflictError:
        spare = call.db.branch(doc, branch).fork(f"edit-{secrets.token_hex(3)}", base).name
        write(spare)
        return _try_merge(call, doc, branch, spare, is_spare=True)
    return go_to("open", doc=doc, at=branch)


@pages.get("merge", "write")
def ask_to_merge(call: Call, doc: str, at: str, source: str = "") -> Response:
    place = find_place(call, doc, at)
    found = source and differences(call, find_place(call, doc, source), place.record.id, "line")
    return place.render(call, "merge", source=source, found=found)


@pages.post("merge")
def merge(call: Call, doc: str, at: str, source: str) -> Response:
    return _try_merge(call, doc, at, source)


@pages.post("resolve")
def resolve(
    call: Call, doc: str, at: str, source: str, ours: str, theirs: str, spare: bool, **fields: str
) -> Response:
    def write(branch: str) -> None:
        options = signed(call, f"Merge {source}") | {"expect": ours}
        try:
            _merge(call, doc, branch, theirs, **options)
        except MergeConflictError as error:
            resolution = _resolution(call, doc, error, _Answers(fields))
            _merge(call, doc, branch, theirs, **resolution, **options)
        if spare:
            with suppress(ConflictError, NotFoundError):  # someone has gone on with it
                call.db.branch(doc, source).delete(expect=theirs)

    return land(call, doc, at, ours, write)
