"""The files of a tree."""

from starlette.responses import Response

from hropedb.protocol.trees import check_path
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Record
from hropedb.versioning.trees.reads import file_range
from hropedb_server.console.browsing import crumbs
from hropedb_server.console.excerpts import PAGE_LINES, Excerpt, excerpt
from hropedb_server.console.page import Pages
from hropedb_server.console.places import find_place
from hropedb_server.http.call import Call
from hropedb_server.http.schemas import Count

pages = Pages()

_PAGE_FILES = 200


@pages.get("files")
def files(call: Call, doc: str, at: str = "", path: str = "", after: str = "") -> Response:
    place = find_place(call, doc, at)
    listing = call.service.tree_files(place.fixed, path, False, after or None, _PAGE_FILES)
    return place.render(call, "files", listing=listing, path=path, folders=crumbs(path))


@pages.get("file")
def file(call: Call, doc: str, path: str, at: str = "", start: Count = 0) -> Response:
    def read(record: Record, tree: RopeTree) -> Excerpt:
        return excerpt(
            tree.slice(*file_range(record, tree, check_path(path), 0, None, None)), start
        )

    place = find_place(call, doc, at)
    shown = call.service.inspect(place.fixed, read)
    return place.render(call, "file", shown=shown, path=path, folders=crumbs(path), step=PAGE_LINES)
