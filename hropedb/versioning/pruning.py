"""Which branches, moves and snapshots gc drops. The nodes follow from that, a layer down.

The roots are the heads, the tags, all that labels have named, and the heads that a reset or a
deletion left behind within the undo window. Each keeps its whole history, or as much of it as
the document's rule says.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import chain, islice, takewhile

from hropedb.errors import CorruptionError
from hropedb.protocol.service import Retention
from hropedb.storage import log, paging, pins
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import NO_NOTE, Document, Record, Ref, now_us
from hropedb.storage.scratch import Scratch
from hropedb.versioning import (
    attributes,
    document_rows,
    erasing,
    feed,
    labels,
    quotas,
)
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.expiry import prepare_to_expire
from hropedb.versioning.refs import delete_if_bare
from hropedb.versioning.retention import (
    DEFAULT_UNDO_WINDOW,
    MICROSECOND,
    RECORDING_AUTHOR,
    rule_for,
)

_KEPT, _KEPT_WITH_ANCESTORS = b"k", b"a"
_PRUNES_DONE = b"prunes expired"


class _Survivors:
    """The snapshots of one document that stay. Marking again costs only what has moved since."""

    def __init__(self, doc: Document, rule: Retention, time_us: int, marks: Scratch) -> None:
        self.doc, self._rule, self._time_us, self._marks = doc, rule, time_us, marks
        self.undo_from_us = self._ago(rule.undo_window)
        self.met_gap = False

    def _ago(self, span: timedelta | None) -> int:
        return 0 if span is None else self._time_us - span // MICROSECOND

    def is_idle(self, reader: Reader, ref: Ref) -> bool:
        """The head of a recorded conversation holds all of it, so it must expire like the rest."""
        rule = self._rule
        if ref.snapshot is None or ref.is_tag:
            return False
        if ref.name != "main":
            return ref.time_us < self._ago(rule.max_idle)
        spans = (rule.max_idle, None if rule.keep_last else rule.max_age)
        head = ref.time_us < max(map(self._ago, spans)) and reader.snapshot(self.doc, ref.snapshot)
        return bool(head and head.note.author == RECORDING_AUTHOR)

    def __contains__(self, key: object) -> bool:
        return str(key)[:32].encode() in self._marks

    def mark(self, reader: Reader, without_idle: bool = False) -> None:
        for ref in paging.refs(paging.within(reader), self.doc):
            seen = b"%d/%b" % (self.doc.number, ref.name.encode())
            since_us = int(self._marks.get(seen) or 0)
            if ref.time_us == since_us:
                continue
            if ref.snapshot and not (without_idle and self.is_idle(reader, ref)):
                self._mark_from(reader, ref.snapshot)
                if ref.snapshot not in self:
                    raise CorruptionError(
                        f"gc stopped, since the head of {ref.name!r} of {self.doc.name!r} is "
                        "missing: run verify"
                    )
            named = labels.ever_named(reader, self.doc, ref)
            for earlier in chain(named, self._abandoned_heads(reader, ref, since_us)):
                self._mark_from(reader, earlier)
            self._marks.put(seen, b"%d" % ref.time_us)

    def _abandoned_heads(self, reader: Reader, ref: Ref, since_us: int) -> Iterator[str]:
        was_left = False
        for move in paging.moves(paging.within(reader), self.doc, ref.name):
            if was_left and move.snapshot:
                yield move.snapshot
            if move.time_us <= max(self.undo_from_us, since_us):
                return
            was_left = move.action in ("reset", "delete")

    def _mark_from(self, reader: Reader, head: str) -> None:
        rule = self._rule
        for record in islice(walk := Walk(reader, self.doc, [head]), rule.keep_last or 1):
            if record.id not in self:
                self._marks.put(record.id[:32].encode(), _KEPT)
        self.met_gap |= walk.met_gap
        if rule.keep_last is not None and rule.max_age is None:
            return
        walk, oldest_us = Walk(reader, self.doc, [head]), self._ago(rule.max_age)
        while walk and (record := walk.pop()).time_us >= oldest_us:
            key = record.id[:32].encode()
            if self._marks.get(key) != _KEPT_WITH_ANCESTORS:
                self._marks.put(key, _KEPT_WITH_ANCESTORS)
                walk.add(record.parents)
        self.met_gap |= walk.met_gap

    def check_others(self, reader: Reader, keys: list[str]) -> None:
        """A parent whose key is damaged looks pruned, but its record fails when it is read."""
        for key in keys:
            if key not in self:
                reader.snapshot(self.doc, key)


class Pruner:
    """Applies the rules a document at a time. In a dry run it only notes what it would drop."""

    def __init__(
        self,
        backend: Backend,
        rules: dict[str, Retention],
        dry_run: bool,
        doomed: Scratch,
        check: Callable[[], None],
    ) -> None:
        """`check` runs before a snapshot or a document is dropped."""
        self._backend, self._rules, self._check = backend, rules, check
        self._dry_run, self._doomed = dry_run, doomed
        self._was_held_up = self._has_dropped_document = False
        self.branches = self.snapshots = 0

    @property
    def has_logged(self) -> bool:
        return bool(self.branches or self.snapshots or self._has_dropped_document)

    def is_doomed(self, record: Record) -> bool:
        return record.id[:32].encode() in self._doomed

    def prune(self, doc: Document) -> bool:
        """False if a pin kept it from dropping something."""
        self._was_held_up = False
        with Scratch() as marks:
            self._prune(doc, marks)
        return not self._was_held_up

    def _prune(self, doc: Document, marks: Scratch) -> None:
        rule = rule_for(self._rules, doc.name)
        if rule.max_idle is not None or rule.max_age is not None:
            self._expire_branches(_Survivors(doc, rule, now_us(), marks))
        survivors = _Survivors(doc, rule, now_us(), marks)
        self._backend.read(
            partial(survivors.mark, without_idle=self._dry_run and not rule.undo_window)
        )
        for keys in paging.snapshot_keys(self._backend.read, doc) if survivors.met_gap else ():
            self._backend.read(partial(survivors.check_others, keys=keys))
        if not self._dry_run:
            self._forget_moves(survivors)
        for keys in paging.snapshot_keys(self._backend.read, doc):
            self._drop_snapshots(survivors, [key for key in keys if key not in survivors])
        if doc.kind is None and not self._dry_run:
            self._forget_if_bare(doc)

    def _expire_branches(self, survivors: _Survivors) -> None:
        doc = survivors.doc

        def expire(writer: Writer, ref: Ref) -> bool:
            if writer.document(doc.name) != doc or writer.ref(doc, ref.name) != ref:
                return False
            writer.move_ref(doc, ref._replace(snapshot=None, time_us=now_us()), "delete", NO_NOTE)
            delete_if_bare(writer, doc)
            return True

        def idle(reader: Reader) -> list[Ref]:
            refs = paging.refs(paging.within(reader), doc)
            return [ref for ref in refs if survivors.is_idle(reader, ref)]

        for ref in self._backend.read(idle):
            self.branches += self._dry_run or self._backend.write(
                partial(expire, ref=ref), [doc.name]
            )

    def _drop_snapshots(self, survivors: _Survivors, keys: list[str]) -> None:
        doc = survivors.doc

        def drop(writer: Writer) -> int:
            if pins.is_document_pinned(writer, doc.name):
                self._was_held_up = True
                return 0
            survivors.mark(writer)
            if dead := [key for key in keys if key not in survivors]:
                writer.drop_snapshots(doc, dead)
                document_rows.drop_of_snapshots(writer, doc.number, dead)
                quotas.note_pruned(writer, doc)
                writer.log_prune(doc, now_us())
            return len(dead)

        if self._dry_run:
            self.snapshots += len(keys)
            for key in keys:
                self._doomed.put(key.encode())
        elif keys:
            self._check()
            self.snapshots += self._backend.write(drop, [doc.name])

    def _forget_moves(self, survivors: _Survivors) -> None:
        """Leaves a ref's newest expired move, which says where it stood as the window began."""
        doc, read = survivors.doc, self._backend.read

        def forget_ref(writer: Writer, ref: Ref) -> None:
            if writer.ref(doc, ref.name) == ref:
                log.raise_floor(writer, writer.moves(doc, ref.name, None, 1)[0].position)
                writer.drop_ref(doc, ref.name)
                document_rows.drop_of_ref(writer, doc.number, ref.name)

        for ref in paging.refs(read, doc):
            is_live = ref.snapshot or (ref.name == attributes.REF and doc.kind)
            if not is_live and ref.time_us <= survivors.undo_from_us:
                self._backend.write(partial(forget_ref, ref=ref), [doc.name])
            else:
                expired = prepare_to_expire(
                    self._backend, doc, ref.name, survivors.undo_from_us, survivors
                )
                self._forget(expired, [doc.name])

    def _forget_if_bare(self, doc: Document) -> None:
        def is_bare(reader: Reader) -> bool:
            return reader.document(doc.name) == doc and not reader.refs(doc, "", 1)

        def forget(writer: Writer) -> None:
            if pins.is_document_pinned(writer, doc.name):  # a sync is filling it
                self._was_held_up = True
            elif is_bare(writer):
                erasing.drop_document(writer, doc)
                writer.log_prune(doc, now_us())

        if self._backend.read(is_bare):
            self._check()
            self._has_dropped_document = True
            self._backend.write(forget, [doc.name])

    def forget_prunes(self) -> None:
        """Drops old "prune" entries from the log. It goes on from where the last gc stopped."""
        before_us, backend = now_us() - DEFAULT_UNDO_WINDOW // MICROSECOND, self._backend
        done = start = int(backend.read(lambda r: r.value(Space.SETTINGS, _PRUNES_DONE)) or 0)
        for page in paging.changes(backend.read, start):
            old = list(takewhile(lambda move: move.time_us < before_us, page))
            if prunes := [move for move in old if move.action == "prune"]:
                backend.write(partial(feed.expire_purges, entries=prunes))
                self._forget([move.position for move in prunes], [])
            done = old[-1].position if old else done
            if len(old) < len(page):
                break
        if done > start:
            backend.write(lambda w: w.set_value(Space.SETTINGS, _PRUNES_DONE, b"%d" % done))

    def _forget(self, positions: Sequence[int], locks: list[str]) -> None:
        """`positions` are in order, so that an interruption leaves no gap in a ref's moves."""

        def forget(writer: Writer, page: Sequence[int]) -> None:
            log.raise_floor(writer, page[-1])
            writer.drop_changes(page)

        for start in range(0, len(positions), paging.PAGE_SIZE):
            self._backend.write(
                partial(forget, page=positions[start : start + paging.PAGE_SIZE]), locks
            )
