"""The graph of a document's branches, and what differs between two versions."""

from collections import defaultdict
from contextlib import suppress
from heapq import merge
from itertools import groupby, islice
from typing import NamedTuple

from starlette.responses import Response

from hropedb.errors import NotFoundError
from hropedb.protocol.service import At
from hropedb.protocol.trees import FileChange
from hropedb.sdk.graph import Graph
from hropedb.sdk.tree_patches import file_patch
from hropedb.storage.records import Record, Ref
from hropedb_server.console import pending
from hropedb_server.console.diffs import By, Differ, Row
from hropedb_server.console.page import Pages
from hropedb_server.console.places import Place, find_place
from hropedb_server.http.call import Call

pages = Pages()

_PAGE_SNAPSHOTS, _MOST_LANES, _MOST_FILES = 50, 12, 100
_LANE_WIDTH, _HALF_HEIGHT = 16, 24
# Which way each of the graph's characters leads: up, down, left and right.
_ARMS = dict(
    zip(
        "│─╯╮╭┤├┼┴┬",
        ["ud", "lr", "ul", "dl", "dr", "udl", "udr", "udlr", "ulr", "dlr"],
        strict=True,
    )
)


class Step(NamedTuple):
    """A row of the graph. `path` is SVG's, and the snapshot's dot is at `x`."""

    record: Record
    refs: list[Ref]
    path: str
    x: int
    width: int


class FileDiff(NamedTuple):
    change: FileChange | None
    rows: list[Row]


def _step(graph: Graph, record: Record, refs: list[Ref]) -> Step:
    above, drawn = graph.between(), graph.row(record.id, record.parents)
    own, half = drawn.index("*"), _LANE_WIDTH // 2
    ways = {"u": f"v-{_HALF_HEIGHT}", "d": f"v{_HALF_HEIGHT}", "l": f"h-{half}", "r": f"h{half}"}
    arms = [_ARMS.get(character, "") for character in drawn]
    arms[own] = "u" * (above[own : own + 1] == "│") + "d" * bool(record.parents)
    path = "".join(
        f"M{half * (at + 1)} {_HALF_HEIGHT}{ways[arm]}"
        for at, each in enumerate(arms)
        for arm in each
    )
    return Step(record, refs, path, half * (own + 1), half * (len(drawn) + 1))


@pages.get("history")
def history(call: Call, doc: str, at: str = "", after: str = "") -> Response:
    """`after` has the snapshots that the page before was waiting for."""
    place, named = find_place(call, doc, at), defaultdict[str | None, list[Ref]](list)
    for ref in place.branches + place.tags:
        named[ref.snapshot].append(ref)
    latest = sorted(place.branches, key=lambda ref: -ref.time_us)[: _MOST_LANES - 1]
    heads = [place.record.id, *(ref.snapshot or "" for ref in latest)]
    starts = dict.fromkeys(after.split()[: 4 * _MOST_LANES] or heads)
    logs: list[list[Record]] = []
    for start in starts:
        with suppress(NotFoundError):  # retention has dropped it
            logs.append(call.service.log(At(doc, start), None, _PAGE_SNAPSHOTS).items)
    newest_first = merge(*logs, key=lambda record: (record.time_us, record.id), reverse=True)
    records = [record for record, _ in islice(groupby(newest_first), _PAGE_SNAPSHOTS)]
    graph = Graph()
    awaited = {log[0].id for log in logs}.union(*(record.parents for record in records))
    awaited -= {record.id for record in records}
    return place.render(
        call,
        "history",
        steps=[_step(graph, record, named[record.id]) for record in records],
        following=len(records) == _PAGE_SNAPSHOTS and " ".join(sorted(id[:16] for id in awaited)),
    )


def differences(call: Call, place: Place, old: str, by: By) -> tuple[list[FileDiff], bool] | None:
    """From the snapshot `old` to the place, and whether any is left out. None until it is ready."""
    doc, differ = place.doc, Differ(by)

    def of_document() -> tuple[list[FileDiff], bool]:
        text = call.service.unified_diff(At(doc, old), place.fixed, 3)
        lines = (text if isinstance(text, str) else text.decode(errors="replace")).split("\n")
        return [FileDiff(None, differ.rows(lines))] if text else [], differ.is_cut

    def of_tree() -> tuple[list[FileDiff], bool]:
        before, after = call.db.tree(doc, at=old), call.db.tree(doc, at=place.record.id)
        changes, files = before.diff(after), []
        for change in changes[:_MOST_FILES]:
            patch = () if differ.is_cut else file_patch(before, after, change, 3)
            rows = differ.rows(line.decode(errors="replace") for line in patch)
            files.append(FileDiff(change, rows))
        return files, differ.is_cut or len(changes) > _MOST_FILES

    work = of_tree if place.is_tree else of_document
    return pending.result_of(call, ("diff", place.fixed, old, by), work, 0)


@pages.get("diff")
def diff(call: Call, doc: str, at: str = "", old: str = "", by: By = "line") -> Response:
    """With no `old`, what the snapshot changed from its first parent."""
    place = find_place(call, doc, at)
    base = old or next(iter(place.record.parents), "")
    older = call.service.resolve(At(doc, base)) if base else None
    found = differences(call, place, older.id, by) if older else ([], False)
    return place.render(call, "diff", found=found, old=old, older=older, by=by)
