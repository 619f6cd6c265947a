"""Rewriting a large document on a server by sending only what its head does not have."""

from collections.abc import Callable
from contextlib import suppress

from hropedb.errors import NotFoundError
from hropedb.protocol.operations import Write
from hropedb.rope.content import Kind, check_cast
from hropedb.rope.tree import RopeTree
from hropedb.sdk.remote.contents import Content, large
from hropedb.storage.records import Record
from hropedb.storage.scratch import Scratch
from hropedb.sync.batching import RecipeBatcher
from hropedb.sync.compare import Comparison, SeenNodes, expand_through, root_of
from hropedb.sync.peer import Head, Peer, RecipePart, Rewrite, SnapshotName
from hropedb.sync.unstored import Outline, hash_content
from hropedb.versioning.apply import choose_kind

_SMALLEST_HEAD_BYTES = 64 << 10


def rewrite(connect: Callable[[], Peer], write: Write, key: str) -> Record | None:
    """Commits `write`, or returns None, and then the caller must send it whole with the same key.

    The head serves only as a source of content. If it moves, the write lands on the new one, or
    fails by `expect`, as any other would.
    """
    content = None if write.fresh else large(write.content)
    if content is None:
        return None
    peer, record = connect(), None
    try:
        # NotFoundError: the head was collected, or a retry found that the first try took the draft.
        for _ in range(2):
            with suppress(NotFoundError):
                head = peer.find([(write.doc, write.branch)])[0]
                if head.is_tag or head.size_bytes < _SMALLEST_HEAD_BYTES:
                    return None
                if isinstance(write.content, RopeTree) and content.kind != head.kind:
                    return None  # which is an error, even for bytes
                fingerprint = _draft(peer, head, content, write.kind)
                options = write.kind, write.create, write.expect, write.note, key
                entry = peer.rewrite(Rewrite(write.doc, write.branch, fingerprint, *options))
                return (record := Record.from_body(*entry, ""))
        return None
    finally:
        content.leave(is_written=record is not None)


def _draft(peer: Peer, head: Head, content: Content, asked: Kind | None) -> bytes:
    """Has the server build the content's tree, and returns its fingerprint."""
    kind = choose_kind(content.kind, asked, head.kind, False)
    check_cast(content.kind, kind)
    with Scratch() as scratch:
        outline = Outline(scratch, kind, content.read)
        root = root_of(
            SnapshotName(head.doc, ""), hash_content(content.pieces(), kind, outline.note)
        )
        olds, start = peer.roots([head.origin]), peer.drafted(head.doc, root.fingerprint)
        comparison = Comparison(outline.expand, expand_through(peer), SeenNodes())
        RecipeBatcher(peer).add_long(
            RecipePart(head.doc, kind, root.fingerprint, start, []),
            comparison.describe(root, olds, start),
            lambda ranges: [content.read(*extent) for extent in ranges],
        )
    return root.fingerprint
