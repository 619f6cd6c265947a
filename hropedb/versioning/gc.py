"""gc from start to end, and which documents it has to look at.

Those are the ones that have changed since the last gc, and the ones for which retention has work,
since a move, a branch or a snapshot has grown old enough. `summaries` remembers both.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import cache, partial
from hashlib import sha256

from hropedb.protocol.service import GcReport, Retention
from hropedb.storage import changes, collector, log, paging
from hropedb.storage.backend import Backend, Reader, Writer
from hropedb.storage.changes import Change
from hropedb.storage.nodes import Nodes
from hropedb.storage.packer import Packer
from hropedb.storage.records import Document, Record, now_us
from hropedb.storage.scratch import Scratch
from hropedb.versioning import attributes, expiring, idempotency, orphans, quotas, summaries
from hropedb.versioning.pruning import Pruner
from hropedb.versioning.retention import MICROSECOND, load_rules, rule_for
from hropedb.versioning.summaries import NEVER, Counts, State, Summary


def collect_garbage(backend: Backend, packer: Packer, dry_run: bool) -> GcReport:
    with backend.collecting(), Scratch() as doomed:
        check = cache(partial(log.check, backend))  # it reads every row, so only a drop pays for it
        rules = backend.read(load_rules)
        pruner = Pruner(backend, rules, dry_run, doomed, check)
        _Schedule(backend, rules, pruner, dry_run).run()
        if dry_run:
            freed = collector.estimate(backend, pruner.is_doomed if pruner.snapshots else None)
        else:
            pruner.forget_prunes()
            quotas.recount_pruned(backend, Nodes())
            idempotency.drop_expired(backend)
            expiring.drop_expired(backend)
            orphans.forget_dropped(backend)
            freed = collector.collect(backend, packer.pack_all, check)
            backend.tidy_bucket()
    return GcReport(pruner.branches, pruner.snapshots, freed.nodes, freed.size_bytes)


class _Schedule:
    """Prunes the documents that need it, and brings their summaries up to date."""

    def __init__(
        self, backend: Backend, rules: dict[str, Retention], pruner: Pruner, dry_run: bool
    ) -> None:
        self._backend, self._rules, self._pruner, self._dry_run = backend, rules, pruner, dry_run
        self._rules_hash = sha256(repr(rules).encode()).digest()[:16]
        self._state = State(0, Counts(), NEVER, self._rules_hash)
        self._is_saved = False

    def run(self) -> None:
        backend = self._backend
        state = backend.read(summaries.load_state)
        if state and (changed := changes.since(backend, state.position)):
            self._state, self._is_saved, position = state, True, changed.position
            earliest_due_us = self._add_due(changed.documents)
            visited = self._visit(changed.documents.values())
        else:
            if not self._dry_run:
                summaries.clear(backend)
            position, earliest_due_us = changes.current_position(backend), NEVER
            visited = self._visit(map(_whole, paging.documents(backend.read)))
        if self._dry_run:
            return
        earliest_due_us = min(earliest_due_us, visited)
        # Pruning logs what it drops, which the next gc and stats should not take for a change.
        if self._pruner.has_logged and (changed := changes.since(backend, position)):
            position = changed.position
            earliest_due_us = min(earliest_due_us, self._visit(changed.documents.values()))
        final = State(position, self._state.totals, earliest_due_us, self._rules_hash)
        if final != state or not self._is_saved:
            backend.write(partial(summaries.save_state, state=final))

    def _add_due(self, changed: dict[int, Change]) -> int:
        """Adds the documents where retention has work. Returns when the next of the rest has."""
        has_new_rules, time_us = self._state.rules_hash != self._rules_hash, now_us()
        if time_us < self._state.earliest_due_us and not has_new_rules:
            return self._state.earliest_due_us
        due, next_due_us = set(), NEVER
        for number, due_us in summaries.due_times(self._backend):
            if has_new_rules or due_us <= time_us:
                due.add(number)
            else:
                next_due_us = min(next_due_us, due_us)
        for doc in paging.documents(self._backend.read) if due else ():
            if doc.number in due:
                changed[doc.number] = _whole(doc)
        return next_due_us

    def _visit(self, changed: Iterable[Change]) -> int:
        """Returns the earliest time at which one of them is due again."""
        return min(map(self._visit_page, summaries.in_pages(changed)), default=NEVER)

    def _visit_page(self, page: list[Change]) -> int:
        def load(reader: Reader) -> list[tuple[Change, Summary | None, Document | None]]:
            olds = summaries.load(reader, [change.doc for change in page])
            return [
                (change, old, summaries.stored_document(reader, change))
                for change, old in zip(page, olds, strict=True)
                if not summaries.is_current(old, change)
            ]

        backend, time_us, finished = self._backend, now_us(), dict[int, bool]()
        stale = backend.read(load)
        for change, old, doc in stale:
            if doc and not (old and self._has_only_grown(change, time_us)):
                finished[doc.number] = self._pruner.prune(doc)
        if self._dry_run or not stale:
            return NEVER

        def summarise(reader: Reader, change: Change, old: Summary | None) -> Summary | None:
            if not (doc := summaries.stored_document(reader, change)):
                return None
            if old and doc.number not in finished:
                new = summaries.add_commits(reader, doc, old, change)
                return new._replace(due_us=min(old.due_us, self._commits_expire_us(change)))
            new = _summarise(reader, doc, self._rule(doc), time_us)
            return new if finished.get(doc.number) else new._replace(due_us=0)

        backend.settle_log()
        news = backend.read(lambda reader: [summarise(reader, *each[:2]) for each in stale])
        totals, due_us = self._state.totals, NEVER
        for (_, old, _), new in zip(stale, news, strict=True):
            totals = totals.plus(new.counts if new else Counts(), less=old.counts if old else None)
            due_us = min(due_us, new.due_us if new else NEVER)
        earliest_due_us = min(self._state.earliest_due_us, due_us)
        self._state = self._state._replace(totals=totals, earliest_due_us=earliest_due_us)

        def save(writer: Writer) -> None:
            for (change, _, _), new in zip(stale, news, strict=True):
                summaries.save(writer, change.doc, new)
            if self._is_saved:  # an interrupted gc must leave the totals equal to the rows
                # If it had new rules, some rows go by those and some don't.
                is_mixed = self._state.rules_hash != self._rules_hash
                state = self._state._replace(rules_hash=b"") if is_mixed else self._state
                summaries.save_state(writer, state)

        backend.write(save)
        return due_us

    def _has_only_grown(self, change: Change, time_us: int) -> bool:
        """Whether it has new commits, and nothing that pruning could drop."""
        is_plain = change.commits is not None and not _drops_history(self._rule(change.doc))
        return is_plain and time_us < self._commits_expire_us(change)

    def _commits_expire_us(self, change: Change) -> int:
        first_us = min(commit.time_us for commit in change.commits or ())
        return _after(first_us, self._rule(change.doc).undo_window)

    def _rule(self, doc: Document) -> Retention:
        return rule_for(self._rules, doc.name)


def _whole(doc: Document) -> Change:
    return Change(doc, NEVER, None)


def _drops_history(rule: Retention) -> bool:
    return (rule.keep_last, rule.max_age, rule.max_idle) != (None, None, None)


def _after(time_us: int, span: timedelta | None) -> int:
    return NEVER if span is None else min(time_us + span // MICROSECOND, NEVER)


def _summarise(reader: Reader, doc: Document, rule: Retention, pruned_us: int) -> Summary:
    """Of a document that was pruned at that time or later."""
    due_us = NEVER

    def note_age(time_us: int, span: timedelta | None) -> None:
        """What was already too old, and is still there, is kept for another reason."""
        nonlocal due_us
        if (expires_us := _after(time_us, span)) >= pruned_us:
            due_us = min(due_us, expires_us)

    def records() -> Iterator[Record]:
        for record in summaries.records_of(reader, doc):
            note_age(record.time_us, rule.max_age)
            yield record

    summary = summaries.count(reader, doc, records())
    for ref in paging.refs(paging.within(reader), doc):
        note_age(ref.time_us, rule.max_idle)
        note_age(ref.time_us, rule.max_age)
        # A move is dropped once the one after it expires, and a deleted ref once its last does.
        oldest = deque(paging.moves(paging.within(reader), doc, ref.name), maxlen=2)
        if len(oldest) == 2:
            due_us = min(due_us, _after(oldest[0].time_us, rule.undo_window))
        if not (ref.snapshot or (ref.name == attributes.REF and doc.kind)):
            due_us = min(due_us, _after(ref.time_us, rule.undo_window))
    return summary._replace(due_us=due_us)
