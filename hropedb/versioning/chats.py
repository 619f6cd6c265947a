"""What is particular to chats, done where the data is. A message is a line of a text document."""

from collections.abc import Iterator
from itertools import takewhile

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_count
from hropedb.protocol.lines import Messages
from hropedb.protocol.messages import from_lines
from hropedb.protocol.service import At
from hropedb.rope.content import check_range
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Document, Record
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.reading import Reads
from hropedb.versioning.view import View


def check_is_chat(record: Record) -> Record:
    if record.kind != "text":
        raise InvalidInputError(f"{record.doc!r} is not a chat: it holds {record.kind}")
    return record


def count_messages(reads: Reads, at: At) -> int:
    """A chat that was never made has none."""
    count = reads.run_if_made(lambda record: reads.tree(check_is_chat(record)).measure("line"), at)
    return count or 0


def message_range(
    tree: RopeTree, start: int, stop: int | None, last: int | None
) -> tuple[range, int, int]:
    """The indices of the messages asked for, and where their bytes start and stop."""
    start, stop = check_range(start, stop, None)
    if last is not None and (start or stop is not None):
        raise InvalidInputError("give either a range or `last`")
    if not tree.size_bytes and (start or stop):
        raise InvalidInputError(f"offset {start or stop} is out of range: the chat is empty")
    count = tree.measure("line")
    if last is not None:
        start = max(count - check_count(last, "last"), 0)
    return range(start, count if stop is None else stop), *tree.byte_range(start, stop, "line")


def read_messages(
    reads: Reads, at: At, start: int, stop: int | None, last: int | None, limit: limits.Limit
) -> Messages:
    def work(record: Record) -> Messages:
        tree = reads.tree(check_is_chat(record))
        numbers, start_bytes, stop_bytes = message_range(tree, start, stop, last)
        limit.check(stop_bytes - start_bytes)
        data = reads.content(tree, start_bytes, stop_bytes)
        return Messages(from_lines(data, record.doc, numbers.start), record.id)

    if found := reads.run_if_made(work, at):
        return found
    message_range(RopeTree.build("text", b""), start, stop, last)
    return Messages([], None)


def without_last_message(tree: RopeTree, doc: str) -> RopeTree:
    """Refuses a last line that is no message, which its caller could not be given."""
    numbers, start_bytes, stop_bytes = message_range(tree, 0, None, 1)
    from_lines(tree.read(start_bytes, stop_bytes), doc, numbers.start)
    return tree.slice(0, start_bytes)


def replace_messages(tree: RopeTree, start: int, stop: int, lines: str) -> RopeTree:
    start_bytes, stop_bytes = tree.byte_range(*check_range(start, stop, None), "line")
    if lines and start_bytes == tree.size_bytes and tree.has_open_line():
        lines = "\n" + lines
    return tree.splice(start_bytes, stop_bytes - start_bytes, lines, "byte")


def _begins(tree: RopeTree, beginning: RopeTree) -> bool:
    return tree.kind == beginning.kind and tree.lcp(beginning) == beginning.length


def last_snapshot_within(view: View, doc: Document, head: Record, turns: RopeTree) -> Record | None:
    """The newest of `head` and its first parents that holds nothing but the first of `turns`.

    A fork may descend only from such a one. Were there later turns in its parent, a merge would
    take them for deleted.
    """
    record: Record | None = head
    while record and not (
        record.size_bytes <= turns.size_bytes and _begins(turns, view.tree(record))
    ):
        record = view.reader.snapshot(doc, record.parents[0]) if record.parents else None
    return record


def cut_base(
    view: View, doc: Document, bases: list[Record], ours: Record, theirs: Record
) -> Record | None:
    """A better merge base than `bases`, if one side was forked at a turn that no snapshot ended.

    The snapshot that such a fork makes has the time of the one that it was cut from, and is the
    beginning of it. So it stands for a moment that both sides have passed through.
    """

    def since_base(start: Record) -> Iterator[Record]:
        walk = Walk(view.reader, doc, [start.id])
        return takewhile(lambda record: not bases or record.time_us > bases[0].time_us, walk)

    by_time = {record.time_us: record for record in since_base(theirs)}
    for record in since_base(ours):
        if twin := by_time.get(record.time_us):
            cut, whole = sorted((record, twin), key=lambda each: each.size_bytes)
            if _begins(view.tree(whole), view.tree(cut)):
                return cut
    return None
