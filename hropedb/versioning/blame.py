"""Which snapshot last changed each line.

The lines asked about are handed from each snapshot to its parents, newest first. Those that no
parent has stay with the snapshot that brought them.
"""

from array import array
from collections.abc import Iterator
from io import BytesIO

from hropedb import limits
from hropedb.protocol.lines import Blame, LineOrigin
from hropedb.protocol.service import At
from hropedb.rope.calls import split_fingerprints
from hropedb.rope.content import check_range
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Document, Record
from hropedb.versioning.alignment import Budget, Hunk, differing_part
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.diff import merge_hunks
from hropedb.versioning.view import View

_NONE = -1
_SMALL_BYTES = 128 << 10  # up to here, reading all of two versions is the quickest way to compare
_MOST_READ_AHEAD = 128


def blame(view: View, at: At, start: int, stop: int | None, limit: limits.Limit) -> Blame:
    record = view.resolve(at)
    tree = view.tree(record)
    first, last = tree.byte_range(*check_range(start, stop, None), "line")
    limit.check(last - first)
    texts = split_lines(tree.read(first, last).decode(errors="replace"))
    origins = find_origins(view, record, range(start, start + len(texts)))
    lines = [LineOrigin(start + n, texts[n], origin.id) for n, origin in enumerate(origins)]
    return Blame(lines, list({origin.id: origin for origin in origins}.values()))


def split_lines(text: str) -> list[str]:
    """Without their line ends."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


class _Pending:
    """For each line of one snapshot, from the line `start` on, which of those asked about it is."""

    def __init__(self, start: int, asked: "array[int]", count: int) -> None:
        self.start, self.asked, self.count = start, asked, count

    def hand_over(self, hunks: list[Hunk]) -> list[tuple[int, int]]:
        """Renumbers the lines as the parent has them. Returns those that it lacks, as they were.

        `hunks` lead from the parent to the snapshot, in lines.
        """
        changed = []
        for hunk in reversed(hunks):
            first, last = hunk.b_start - self.start, hunk.b_stop - self.start
            if first >= len(self.asked):
                continue
            cut = slice(max(first, 0), max(last, 0))
            numbered = enumerate(self.asked[cut], self.start + cut.start)
            changed += [(line, asked) for line, asked in numbered if asked != _NONE]
            if first <= 0:
                del self.asked[cut]
                self.start = max(self.start, hunk.b_stop) + hunk.a_size - hunk.b_size
            else:
                self.asked[cut] = array("i", [_NONE]) * hunk.a_size * (last < len(self.asked))
        self.count -= len(changed)
        return changed

    def lines(self) -> Iterator[tuple[int, int]]:
        return (pair for pair in enumerate(self.asked, self.start) if pair[1] != _NONE)

    @staticmethod
    def of(lines: dict[int, int]) -> "_Pending":
        span = range(min(lines), max(lines) + 1)
        return _Pending(span.start, array("i", [lines.get(n, _NONE) for n in span]), len(lines))


def find_origins(view: View, head: Record, lines: range) -> list[Record]:
    """The snapshot that brought each of these lines. It reads no older ones than it must.

    Where retention has dropped a parent, the oldest snapshot that is left takes its lines.
    """
    doc, origins = view.document(head.doc), [head] * len(lines)
    pending = {head.id: [_Pending(lines.start, array("i", range(len(lines))), len(lines))]}
    walk, trees = Walk(view.reader, doc, [head.id]), {head.id: view.tree(head)}
    ahead = _ReadAhead(view, doc)
    while walk:
        record = walk.pop()
        tree, rest = trees.pop(record.id), _combined(pending.pop(record.id))
        left: list[tuple[int, int]] = []
        for parent in filter(None, (view.reader.snapshot(doc, id) for id in record.parents)):
            if left:
                rest, left = _combined([_Pending.of({line: n}) for line, n in left]), []
            if not rest:
                break
            older = trees.get(parent.id) or ahead.tree(parent)
            hunks = _changes(older, tree)
            left = [line for each in rest for line in each.hand_over(hunks)]
            if handed := [each for each in rest if each.count]:
                pending.setdefault(parent.id, []).extend(handed)
                trees[parent.id] = older
                walk.add([parent.id])
            rest = []
        for _, asked in (*left, *(line for each in rest for line in each.lines())):
            origins[asked] = record
    return origins


class _ReadAhead:
    """Loads the nodes of a run of first parents together, since each fetch has a fixed cost."""

    def __init__(self, view: View, doc: Document) -> None:
        self._view, self._doc, self._count = view, doc, 2
        self._trees: dict[str, RopeTree] = {}
        self._loaded: set[bytes] = set()

    def tree(self, record: Record) -> RopeTree:
        if record.id not in self._trees:
            run, snapshot = [record], self._view.reader.snapshot
            while len(run) < self._count and run[-1].parents:
                if not (parent := snapshot(self._doc, run[-1].parents[0])):
                    break
                run.append(parent)
            self._count = min(2 * self._count, _MOST_READ_AHEAD)
            nodes = self._view.source.load_many([bytes.fromhex(r.fingerprint) for r in run])
            self._trees = dict(zip((each.id for each in run), nodes, strict=True))
            self._load_below([node for node in nodes if node.size_bytes <= _SMALL_BYTES])
        return self._trees[record.id]

    def _load_below(self, nodes: list[RopeTree]) -> None:
        while joined := b"".join(node.child_fingerprints() for node in nodes if node.level):
            new = set(split_fingerprints(joined)) - self._loaded
            self._loaded |= new
            nodes = self._view.source.load_many(list(new))


def _combined(parts: list[_Pending]) -> list[_Pending]:
    """As few as can be: two are needed only where two of the lines asked about were once one."""
    if len(parts) == 1:
        return parts
    layers: list[dict[int, int]] = []
    for line, asked in (pair for part in parts for pair in part.lines()):
        if (layer := next((each for each in layers if line not in each), None)) is None:
            layers.append(layer := {})
        layer[line] = asked
    return list(map(_Pending.of, layers))


def _changes(old: RopeTree, new: RopeTree) -> list[Hunk]:
    """In lines. An append, as every turn of a chat is, costs one descent."""
    if old.kind != new.kind:
        return [Hunk(0, 0, 0, new.measure("line"))]
    old_lines, new_lines = old.measure("line"), new.measure("line")
    if old_lines <= new_lines and not old.has_open_line() and old.lcp(new, "line") == old_lines:
        return [Hunk(old_lines, old_lines, old_lines, new_lines)]
    if max(old.size_bytes, new.size_bytes) <= _SMALL_BYTES:
        return _changes_in_memory(old.read(0, old.size_bytes), new.read(0, new.size_bytes))

    def line(tree: RopeTree, count: int, offset_bytes: int) -> int:
        return count if offset_bytes == tree.size_bytes else tree.rank(offset_bytes, "line")

    sides = (old, old_lines), (old, old_lines), (new, new_lines), (new, new_lines)
    return [
        Hunk._make(line(*side, offset) for side, offset in zip(sides, hunk, strict=True))
        for hunk in merge_hunks(old, new)
    ]


def _changes_in_memory(old: bytes, new: bytes) -> list[Hunk]:
    """Only the lines between the common start and the common end are split and aligned."""
    part = differing_part(old, new, "bytes")
    start = old.rfind(b"\n", 0, part.a_start) + 1
    common_end = len(old) - (old.find(b"\n", part.a_stop) + 1 or len(old))
    sides = (BytesIO(side[start : len(side) - common_end]).readlines() for side in (old, new))
    first = old.count(b"\n", 0, start)
    return [hunk.moved(first, first) for hunk in Budget().align(*sides)]
