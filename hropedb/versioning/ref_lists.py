"""Listing a document's refs.

Branches and tags share one table. So a few of one sort among many of the other are found by one
scan, remembered, and then kept up to date from the log.
"""

from hropedb.protocol.service import Page
from hropedb.storage import log
from hropedb.storage.backend import Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import Document, Ref
from hropedb.versioning import labels
from hropedb.versioning.view import View

_FEW_REFS = 64
_MAX_REMEMBERED_REFS = 1000  # no fewer than a page
_MAX_LOG_ENTRIES = 2000


class RefLists:
    """Thread-safe."""

    def __init__(self, may_remember: bool) -> None:
        """Remembering needs a log that shows each commit at once."""
        self._may_remember = may_remember
        self._known = BoundedCache[tuple[int, bool], tuple[int, dict[str, Ref]]](256)

    def page(self, view: View, name: str, is_tag: bool | None, after: str, limit: int) -> Page[Ref]:
        """Live refs by name: the tags and labels, the branches, or with None all."""
        doc = view.document(name, even_deleted=True)
        label_names = labels.names(view.reader, doc)
        doc = doc if label_names else view.document(name)
        if is_tag is None:
            refs = view.reader.refs(doc, after, limit)
        else:
            refs = self._of_one_sort(view.reader, doc, is_tag, after, limit)
        live = [
            r._replace(is_label=True) if r.name in label_names else r for r in refs if r.snapshot
        ]
        return Page(live, refs[-1].name if len(refs) == limit else None)

    def _of_one_sort(
        self, reader: Reader, doc: Document, is_tag: bool, after: str, limit: int
    ) -> list[Ref]:
        if after or not self._may_remember or len(reader.refs(doc, "", _FEW_REFS)) < _FEW_REFS:
            return reader.live_refs(doc, is_tag, after, limit)
        if (known := self._updated(reader, doc, is_tag)) is None:
            refs = reader.live_refs(doc, is_tag, "", _MAX_REMEMBERED_REFS)
            known = {ref.name: ref for ref in refs}
        if len(known) < _MAX_REMEMBERED_REFS:
            self._known.put((doc.number, is_tag), (reader.last_position(), known))
        return sorted(known.values())[:limit]

    def _updated(self, reader: Reader, doc: Document, is_tag: bool) -> dict[str, Ref] | None:
        position, old = self._known.get((doc.number, is_tag), (0, {}))
        moves = log.entries_since(reader, position, _MAX_LOG_ENTRIES) if position else None
        if moves is None:
            return None
        own = (move for move in moves if move.doc_number == doc.number and move.ref)
        refs = old | {m.ref: Ref(m.ref, m.snapshot, m.is_tag, m.time_us) for m in own}
        return {name: ref for name, ref in refs.items() if ref.snapshot and ref.is_tag == is_tag}
