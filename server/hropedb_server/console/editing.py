"""Writing a document's text, a page of lines at a time, and going back to an earlier version."""

import re

from starlette.responses import Response

from hropedb.errors import HropeError, InvalidInputError
from hropedb.protocol.service import At
from hropedb_server.console.excerpts import Excerpt, excerpt
from hropedb_server.console.merging import from_browser, land
from hropedb_server.console.page import Pages
from hropedb_server.console.places import find_place, signed
from hropedb_server.console.rendering import go_to, render
from hropedb_server.http.call import Call
from hropedb_server.http.schemas import Count
from hropedb_server.problems import problem

pages = Pages()

_EDITED_LINES = 5000
_ALTERED_BY_BROWSERS = re.compile(r"\0|\r(?!\n)")


def _editable(call: Call, at: At, start: int) -> tuple[Excerpt, str]:
    record, shown = call.service.inspect(at, lambda r, t: (r, excerpt(t, start, _EDITED_LINES)))
    if record.kind != "text" or shown.is_cut:
        fault = f"holds {record.kind}" if record.kind != "text" else "has a line that is too long"
    elif _ALTERED_BY_BROWSERS.search(text := shown.data.decode()):
        fault = "has control characters that a browser would change"
    elif 0 < text.count("\r\n") < text.count("\n"):
        fault = "mixes two kinds of line end, which a browser would change"
    else:
        return shown, text
    raise InvalidInputError(f"this document {fault}: edit it with `hropedb edit`, or the SDK")


@pages.get("edit", "write")
def ask_for_edit(call: Call, doc: str, at: str, start: Count = 0) -> Response:
    place = find_place(call, doc, at)
    shown, text = _editable(call, place.fixed, start)
    return place.render(call, "edit", shown=shown, text=text, base=place.record.id)


@pages.post("edit")
def edit(
    call: Call, doc: str, at: str, base: str, start: Count, text: str, message: str = ""
) -> Response:
    """Whatever goes wrong, the page comes back with the text."""

    def write(branch: str) -> None:
        change = shown.start, len(shown.lines), new
        call.db.branch(doc, branch).edit(
            [change], unit="line", expect=base, **signed(call, message)
        )

    try:
        shown, old = _editable(call, At(doc, base), start)
        new = from_browser(text, old)
        if new and shown.stop < shown.total and not new.endswith("\n"):
            new += from_browser("\r\n", old)  # or its last line would run into the next
        return go_to("open", doc=doc, at=at) if new == old else land(call, doc, at, base, write)
    except HropeError as error:
        return render(call, "error", problem(error)["status"], error=error, unsaved=text)


@pages.get("new", "write")
def ask_for_document(call: Call, prefix: str = "") -> Response:
    return render(call, "new", doc=prefix, text="", error=None)


@pages.post("new")
def create(call: Call, doc: str, text: str) -> Response:
    try:
        call.db.create(doc, from_browser(text, ""), **signed(call))
    except HropeError as error:
        return render(call, "new", problem(error)["status"], doc=doc, text=text, error=error)
    return go_to("open", doc=doc)


@pages.get("roll-back", "write")
def ask_to_roll_back(call: Call, doc: str, to: str, at: str = "") -> Response:
    target = call.service.resolve(At(doc, to))
    return find_place(call, doc, at).render(call, "roll_back", target=target)


@pages.post("roll-back")
def roll_back(call: Call, doc: str, at: str, to: str, expect: str) -> Response:
    target, branch = call.db.checkout(doc, to), call.db.branch(doc, at)
    note = signed(call, f"Roll back to {target.id[:12]}")
    if target.is_tree:
        branch.reset(target, expect=expect, **note)
    else:
        branch.write(target.span(), expect=expect, **note)
    return go_to("history", doc=doc, at=at)
