"""Where ledgers are in a store, and every change to them.

    PREFIX/THREAD/NAMESPACE/checkpoints
    PREFIX/THREAD/NAMESPACE/transcripts/ID

Each change is one commit that expects the version it read, so any number of processes may write.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TypeVar
from weakref import WeakValueDictionary

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

import hropedb
from hropedb.integrations.langgraph.encoding import to_line
from hropedb.integrations.langgraph.ledger import Header, Ledger, LedgerCheckpoint, Owner
from hropedb.integrations.langgraph.transcripts import transcript_doc, transcript_prefix
from hropedb.integrations.names import HASH_MARK, KEPT_CHARACTERS, segment

T = TypeVar("T")

_LEDGER = "checkpoints"
_RECENT_LEDGERS = 1024
_LISTED_RECORDS = 100_000
_EVERY = 2**62  # as a limit, it asks for the largest pages from the start
_ATTEMPTS = 200
_RACES = hropedb.ConflictError, hropedb.AlreadyExistsError, hropedb.NotFoundError


def despite_races(work: Callable[[], T]) -> T:
    """Starts again if another writer got in first, or dropped the version being read."""
    with suppress(*_RACES):
        return work()  # setting up the retries costs more than a small commit's Python
    return Retrying(
        retry=retry_if_exception_type(_RACES),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_random_exponential(0.001, 0.1),
        reraise=True,
    )(work)


def _dropping(attempt: Callable[[bool], None]) -> None:
    """Purges if the caller has the right. If not, gc frees the rest after the undo window."""
    try:
        despite_races(partial(attempt, True))
    except hropedb.AccessError:
        despite_races(partial(attempt, False))


class Threads:
    def __init__(self, db: hropedb.Database, prefix: str) -> None:
        self.db, self._prefix = db, prefix.strip("/") + "/"
        self._recent: OrderedDict[str, Ledger] = OrderedDict()
        self._listed: dict[str, Ledger] = {}  # by snapshot id
        self._turns: WeakValueDictionary[tuple[int, str], threading.Lock] = WeakValueDictionary()

    def _folder(self, thread_id: str | None) -> str:
        return self._prefix if thread_id is None else f"{self._prefix}{segment(thread_id)}/"

    def name(self, owner: Owner) -> str:
        return f"{self._folder(owner.thread_id)}{segment(owner.namespace)}/{_LEDGER}"

    def _is_ledger(self, doc: str) -> bool:
        return doc.removeprefix(self._prefix).split("/")[2:] == [_LEDGER]

    def ledger(self, doc: str) -> Ledger | None:
        def read() -> Ledger | None:
            try:
                head = self.db.checkout(doc)
            except hropedb.NotFoundError:
                return None
            return Ledger(head)

        return despite_races(read)

    def ledgers(self, thread_id: str | None) -> list[Ledger]:
        """Those of one thread, or of all. Listing all again reads only the ones that changed."""
        found = []
        for head in self.db.heads(self._folder(thread_id), limit=_EVERY):
            ledger = self._listed.get(head.id)
            if ledger is None and self._is_ledger(head.doc):
                try:
                    ledger = Ledger(head)
                except hropedb.NotFoundError:
                    ledger = self.ledger(head.doc)
            if ledger:
                found.append(ledger)
        if thread_id is None:
            totals = accumulate(ledger.count for ledger in found)
            pairs = zip(found, totals, strict=True)
            self._listed = {each.snapshot.id: each for each, n in pairs if n <= _LISTED_RECORDS}
        return found

    def names(self, thread_id: str | None) -> Iterator[str]:
        """The ledgers of one thread, or of all."""
        return filter(self._is_ledger, self.db.docs(self._folder(thread_id)))

    def add(
        self,
        owner: Owner,
        header: Header,
        body: object,
        if_new: Callable[[hropedb.Transaction], None] = lambda _: None,
    ) -> None:
        """Stores a record. `if_new` adds to the same commit, unless the record replaces another."""
        doc, lines = self.name(owner), to_line(header) + to_line(body)

        def attempt() -> None:
            ledger = self._recent.pop(doc, None) or self.ledger(doc)
            place = ledger.place(header) if ledger else range(0)
            with self.db.transaction() as transaction:
                if ledger:
                    ledger.write(transaction, place, lines)
                else:
                    transaction.create(doc, owner.line() + lines)
                if not place:
                    if_new(transaction)
            made = transaction.snapshots[0]
            self._recent[doc] = ledger.following(made, place, header) if ledger else Ledger(made, 1)
            if len(self._recent) > _RECENT_LEDGERS:
                with suppress(KeyError):
                    self._recent.popitem(last=False)

        # Parallel tasks would only fail each other's commits, so they take turns.
        with self._turns.setdefault((os.getpid(), doc), threading.Lock()):
            despite_races(attempt)

    def delete(self, thread_id: str) -> None:
        def attempt(purge: bool) -> None:
            with self.db.transaction() as transaction:
                for doc in self.db.docs(self._folder(thread_id)):
                    transaction.delete(doc, purge=purge)

        _dropping(attempt)

    def erase(self, prefix: str, dry_run: bool) -> hropedb.EraseReport:
        """The threads whose ids begin with the whole segments of `prefix`, deleted ones too."""
        if not prefix.strip("/"):
            raise hropedb.InvalidInputError("an empty prefix would take in every thread")
        start = prefix.removesuffix("/") + "/"
        escaped, threads = segment(start), {segment(prefix)}
        for doc in self.db.docs(self._prefix + escaped[:KEPT_CHARACTERS], deleted=True):
            thread = doc.removeprefix(self._prefix).partition("/")[0]
            # A long id is named by its hash, so only its ledger can tell how it begins.
            may_be_hidden = HASH_MARK in thread and self._is_ledger(doc)
            if thread.startswith(escaped) or (
                may_be_hidden and self._thread_id(doc).startswith(start)
            ):
                threads.add(thread)
        self._recent.clear()
        self._listed = {}
        reports = (self.db.erase(f"{self._prefix}{each}/", dry_run=dry_run) for each in threads)
        return hropedb.EraseReport(sorted(doc for each in reports for doc in each.documents))

    def _thread_id(self, doc: str) -> str:
        """By a ledger's last version, though it was deleted. Empty if gc has dropped them all."""
        with suppress(hropedb.NotFoundError):
            for move in self.db.moves(doc, limit=2):
                if move.snapshot:
                    return Ledger(self.db.checkout(doc, as_of=move.time)).owner().thread_id
        return ""

    def copy(self, source: str, target: str) -> None:
        """By reference, in one commit. The target must be new."""
        old, new = self._folder(source), self._folder(target)

        def attempt() -> bool:
            if self.db.docs(new, limit=1):
                return False
            with self.db.transaction() as transaction:
                for doc in self.db.docs(old):
                    head, copy = transaction.checkout(doc), new + doc.removeprefix(old)
                    if self._is_ledger(doc):
                        transaction.create(
                            copy, Owner(target, Ledger(head).owner().namespace).line()
                        )
                        transaction.append(copy, head.span(1, unit="line"))
                    else:
                        transaction.create(copy, head.span())
            return True

        if source != target and self.db.docs(old, limit=1) and not despite_races(attempt):
            raise hropedb.AlreadyExistsError(f"the thread {target!r} already has checkpoints")

    def thin(self, doc: str, choose: Callable[[Ledger], Sequence[LedgerCheckpoint] | None]) -> None:
        """Keeps the chosen entries, given newest first, or all if None. gc then frees the rest."""

        def attempt(purge: bool) -> None:
            if (ledger := self.ledger(doc)) and (kept := choose(ledger)) is not None:
                with self.db.transaction() as transaction:
                    self._rewrite(transaction, ledger, kept, purge)

        _dropping(attempt)

    def _rewrite(
        self,
        transaction: hropedb.Transaction,
        ledger: Ledger,
        kept: Sequence[LedgerCheckpoint],
        purge: bool,
    ) -> None:
        """Old versions would hold on to what is dropped, so the document is made afresh."""
        doc = ledger.snapshot.doc
        spare, runs = f"{doc}.new", _runs([ledger.early_writes(), *(e.records for e in kept)])
        if runs:
            edits = [(1, 0, ledger.span(run)) for run in runs]
            transaction.create(spare, ledger.owner().line()).edit(edits, unit="line")
        transaction.delete(doc, purge=purge, expect=ledger.snapshot)
        if runs:
            transaction.create(doc, hropedb.Span(spare, "main"))
            transaction.delete(spare, purge=purge)
        used = {transcript_doc(doc, name) for entry in kept for name in entry.header.transcripts}
        for transcript in set(self.db.docs(transcript_prefix(doc))) - used:
            transaction.delete(transcript, purge=purge)


def _runs(ranges: list[range]) -> list[range]:
    """Joins neighbours among ranges that are given last first."""
    runs: list[range] = []
    for records in filter(None, ranges):
        if runs and runs[-1].start == records.stop:
            records = range(records.start, runs.pop().stop)
        runs.append(records)
    return runs
