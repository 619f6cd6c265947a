"""A document's content, and who wrote each line of it."""

from urllib.parse import quote

from starlette.responses import Response

from hropedb.protocol.service import At
from hropedb.versioning.retention import RECORDING_AUTHOR
from hropedb_server.console import pending
from hropedb_server.console.excerpts import PAGE_LINES, excerpt
from hropedb_server.console.page import Pages
from hropedb_server.console.places import find_place
from hropedb_server.console.rendering import go_to
from hropedb_server.http.call import Call
from hropedb_server.http.schemas import Count
from hropedb_server.routes.checkout import streamed

pages = Pages()


@pages.get("open")
def open_document(
    call: Call, doc: str, at: str = "", line: Count | None = None, path: str = ""
) -> Response:
    """Leads to the page that suits what the document holds."""
    place = find_place(call, doc, at)
    asked: dict[str, object] = {"doc": doc, "at": place.at}
    if place.record.note.author == RECORDING_AUTHOR and not at:
        return go_to("traffic", prefix=doc)
    if line is not None:
        asked["start"] = max(line - 3, 0)
    if place.is_tree:
        return go_to("file" if path else "files", path=path, **asked)
    return go_to("chat" if place.is_chat else "content", **asked)


@pages.get("content")
def content(call: Call, doc: str, at: str = "", start: Count = 0) -> Response:
    place = find_place(call, doc, at)
    shown = call.service.inspect(place.fixed, lambda _, tree: excerpt(tree, start))
    return place.render(call, "content", shown=shown, step=PAGE_LINES)


@pages.get("blame")
def blame(call: Call, doc: str, at: str = "", start: Count = 0) -> Response:
    place = find_place(call, doc, at)
    shown = call.service.inspect(place.fixed, lambda _, tree: excerpt(tree, start))
    asked = place.fixed, shown.start, shown.stop
    found = pending.result_of(call, ("blame", asked), lambda: call.service.blame(*asked), 0)
    records = {record.id: record for record in found.snapshots} if found else {}
    origins = found and [records[line.snapshot] for line in found.lines]
    return place.render(call, "blame", shown=shown, origins=origins, step=PAGE_LINES)


@pages.get("download")
def download(call: Call, doc: str, at: str, path: str = "") -> Response:
    stream = call.service.stream(At(doc, at), 0, None, None, path or None)
    name = quote((path or doc).rpartition("/")[2], safe="")
    headers = {
        "content-type": "application/octet-stream",
        "content-length": str(stream.size_bytes),
        "content-disposition": f"attachment; filename*=UTF-8''{name}",
    }
    return streamed(call, stream, stream.chunks, 200, headers)
