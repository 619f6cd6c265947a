"""Branches, tags and labels: listing, making, moving and deleting them."""

from starlette.responses import Response

from hropedb_server.console.page import Pages
from hropedb_server.console.places import MOST_REFS, find_place, signed
from hropedb_server.console.rendering import go_to
from hropedb_server.http.call import Call
from hropedb_server.http.schemas import Count

pages = Pages()

_LABEL_MOVES, _LABELS_WITH_MOVES = 10, 20


@pages.get("refs")
def refs(call: Call, doc: str, at: str = "") -> Response:
    place = find_place(call, doc, at)
    labels = [ref for ref in place.tags if ref.is_label][:_LABELS_WITH_MOVES]
    moves = {ref.name: list(call.db.moves(doc, ref.name, limit=_LABEL_MOVES)) for ref in labels}
    return place.render(call, "refs", moves=moves, most=MOST_REFS)


@pages.get("fork", "write")
def ask_to_fork(call: Call, doc: str, at: str, messages: Count | None = None) -> Response:
    return find_place(call, doc, at).render(call, "fork", messages=messages)


@pages.post("fork")
def fork(
    call: Call,
    doc: str,
    branch: str,
    snapshot: str,
    name: str,
    messages: Count | None = None,
    is_tag: bool = False,
) -> Response:
    """`branch` is any that the document has. With `messages`, it is the one to fork."""
    source, note = call.db.branch(doc, branch), signed(call)
    if messages is not None:
        call.db.chat(doc, branch).fork(name, messages=messages, **note)
    elif is_tag:
        source.tag(name, at=snapshot, **note)
    else:
        source.fork(name, snapshot, **note)
    return go_to("open", doc=doc, at=name)


@pages.get("label")
def ask_to_label(call: Call, doc: str, at: str, name: str = "") -> Response:
    """With a `name`, it says what the label names now, and asks whether to move it."""
    place = find_place(call, doc, at)
    current = next((ref for ref in place.tags if ref.is_label and ref.name == name), None)
    return place.render(call, "label", name=name, current=current)


@pages.post("label", "read")  # a token may have the right to one label, and to nothing else
def label(
    call: Call, doc: str, name: str, snapshot: str, expect: str = "", message: str = ""
) -> Response:
    call.db.label(doc, name, snapshot, expect=expect or None, **signed(call, message))
    return go_to("refs", doc=doc)


@pages.get("delete", "write")
def ask_to_delete(call: Call, doc: str, at: str = "") -> Response:
    """A branch, or with no `at` the whole document."""
    return find_place(call, doc, at).render(call, "delete", branch=at)


@pages.post("delete")
def delete(call: Call, doc: str, branch: str = "", expect: str = "") -> Response:
    if branch:
        call.db.branch(doc, branch).delete(expect=expect, **signed(call))
        return go_to("refs", doc=doc)
    call.db.delete(doc, **signed(call))
    return go_to(prefix=doc[: doc.rfind("/") + 1])
