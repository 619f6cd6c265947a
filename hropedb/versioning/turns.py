"""A chat's messages with the snapshots that brought them: of one branch, or of all as a tree."""

from functools import cmp_to_key

from hropedb import limits
from hropedb.protocol.lines import StoredTurn, TurnInTree
from hropedb.protocol.messages import from_lines
from hropedb.protocol.service import At
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Record
from hropedb.versioning.blame import find_origins
from hropedb.versioning.chats import check_is_chat, message_range
from hropedb.versioning.view import View


def _is_made(view: View, name: str) -> bool:
    doc = view.reader.document(name)
    return bool(doc and doc.kind)


def _turns(view: View, head: Record, tree: RopeTree, numbers: range) -> list[StoredTurn]:
    data = tree.read(*tree.byte_range(numbers.start, numbers.stop, "line"))
    messages, origins = from_lines(data, head.doc, numbers.start), find_origins(view, head, numbers)
    return [
        StoredTurn(
            number, message, origin.id, origin.time_us, origin.note.author, origin.note.meta or "{}"
        )
        for number, message, origin in zip(numbers, messages, origins, strict=True)
    ]


def read_turns(
    view: View, at: At, start: int, stop: int | None, last: int | None, limit: limits.Limit
) -> list[StoredTurn]:
    head = check_is_chat(view.resolve(at)) if _is_made(view, at.doc) else None
    tree = view.tree(head) if head else RopeTree.build("text", b"")
    numbers, first_bytes, last_bytes = message_range(tree, start, stop, last)
    limit.check(last_bytes - first_bytes)
    return _turns(view, head, tree, numbers) if head else []


def read_tree(view: View, name: str, limit: limits.Limit) -> list[TurnInTree]:
    """Depth first. In the order of their content, each branch adds just what the last one lacks."""
    if not _is_made(view, name):
        return []
    doc = view.document(name)
    refs = [ref for ref in view.live_refs(doc) if not ref.is_tag]
    heads = {ref.name: check_is_chat(view.head(doc, ref)) for ref in refs}
    trees = {branch: view.tree(head) for branch, head in heads.items()}
    found: list[TurnInTree] = []
    path: list[int] = []
    before, size_bytes = RopeTree.build("text", b""), 0
    by_content = cmp_to_key(RopeTree.compare)
    for branch, tree in sorted(trees.items(), key=lambda pair: by_content(pair[1])):
        is_same = tree.fingerprint == before.fingerprint
        shared = len(path) if is_same else before.lcp(tree, "line")
        limit.check(size_bytes := size_bytes + tree.size_bytes - tree.seek(shared, "line"))
        del path[shared:]
        for turn in _turns(view, heads[branch], tree, range(shared, tree.measure("line"))):
            found.append(TurnInTree(turn, path[-1] if path else None, []))
            path.append(len(found) - 1)
        if path:
            found[path[-1]].ends.append(branch)
        before = tree
    return found
