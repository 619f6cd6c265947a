"""A document at some version, as each of its pages needs it: the heading, the tabs, the refs."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import Response

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.protocol.service import At
from hropedb.protocol.trees import is_tree
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Record, Ref
from hropedb_server.console.browsing import crumbs
from hropedb_server.console.rendering import render
from hropedb_server.http.call import Call

MOST_REFS = 200
"""Of branches, and of tags with labels."""

_FIRST_MESSAGE_BYTES = 1 << 20


class Place(NamedTuple):
    """`at` is what was asked for: a branch, a tag, a label or an id."""

    record: Record
    at: str
    is_branch: bool
    is_chat: bool
    branches: list[Ref]
    tags: list[Ref]

    @property
    def doc(self) -> str:
        return self.record.doc

    @property
    def is_tree(self) -> bool:
        return is_tree(self.record)

    @property
    def fixed(self) -> At:
        """So that all of a page is of one snapshot, though the branch moves meanwhile."""
        return At(self.record.doc, self.record.id)

    def render(self, call: Call, template: str, status: int = 200, /, **values: Any) -> Response:
        attrs = json.loads(call.service.attrs(self.doc))
        return render(
            call, template, status, place=self, crumbs=crumbs(self.doc), attrs=attrs, **values
        )


def _is_chat(record: Record, tree: RopeTree) -> tuple[Record, bool]:
    """By its first line, which must be a message."""
    if record.kind != "text" or not tree.size_bytes or tree.read(0, 1) != b"{":
        return record, False
    try:
        first = json.loads(tree.read(0, min(tree.seek(1, "line"), _FIRST_MESSAGE_BYTES)))
    except (ValueError, RecursionError):
        return record, False
    return record, "role" in first or (
        "type" in first and not {"content", "data"}.isdisjoint(first)
    )


def find_place(call: Call, doc: str, at: str) -> Place:
    """With no `at`, main, or the first branch of a document that has no main."""
    branches, tags = (call.service.refs(doc, None, MOST_REFS, each).items for each in (False, True))
    names = [ref.name for ref in branches]
    is_cut = len(names) == MOST_REFS
    at = at or ("main" if "main" in names or is_cut or not names else names[0])
    record, is_chat = call.service.inspect(At(doc, at), _is_chat)
    if is_cut and at not in names:
        with suppress(NotFoundError, InvalidInputError):  # it may be an id
            ref = call.service.ref(doc, at)
            branches += [] if ref.is_tag else [ref]
    return Place(record, at, at in (ref.name for ref in branches), is_chat, branches, tags)


def signed(call: Call, message: str = "") -> dict[str, Any]:
    """The note of a write that is made through the console."""
    return {"author": call.token.name or "console", "message": message or None}
