"""A tree's files, a page at a time."""

from collections.abc import Iterator

from hropedb import limits
from hropedb.protocol.service import At, Service
from hropedb.protocol.trees import FileInfo


def list_tree(
    service: Service,
    at: At,
    prefix: str = "",
    recursive: bool = True,
    page_files: int = limits.TREE_PAGE_FILES.most,
) -> Iterator[FileInfo]:
    """All from one snapshot, even if the branch moves meanwhile."""
    cursor = None
    while True:
        page = service.tree_files(at, prefix, bool(recursive), cursor, page_files)
        yield from page.items
        if (cursor := page.cursor) is None:
            return
        at = At(at.doc, page.snapshot)
