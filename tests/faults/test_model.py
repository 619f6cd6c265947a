"""Random sequences of every operation, on every backend, against dictionaries."""

import io
import os
import re
import tempfile
import uuid
from datetime import timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import hropedb
from bench.corpus import prose
from hropedb import AlreadyExistsError, ConflictError, MergeConflictError, NotFoundError
from tests.faults.model import Document, Moved, Rule, Version
from tests.faults.support import contents, sound_contents

KINDS = {"a/text": str, "a/" + "é" * 300: str, "b/bytes": bytes, "b/tokens": list}
UNITS = {str: ["char", "byte", "utf16", "line"], bytes: ["byte", "line"], list: ["token", "byte"]}

picks = st.integers(0, 10**6)
docs = st.sampled_from(list(KINDS))
refs = st.sampled_from(["main", "draft", "ü/1"])
# Few seeds, so that documents share nodes, and writes meet those that gc is about to drop.
pieces = st.tuples(st.sampled_from([0, 3, 40, 1500, 5000, 25_000]), st.integers(0, 2))
days = st.sampled_from([None, 3])
rules = st.builds(Rule, st.sampled_from([None, 1, 3]), days, days, st.sampled_from([None, 0, 0, 3]))
has_branches = precondition(lambda self: self.branches())


def make(doc, piece):
    size, seed = piece
    text = [prose(size), prose(size, 1).replace("e", "😀").replace("a", "é"), "ab\n" * size][seed]
    data = text[:size].encode()
    return {str: text[:size], bytes: data, list: list(data[::4])}[KINDS[doc]]


def pick(choices, number):
    return list(choices)[number % len(choices)]


def place(content, number, unit):
    """Some boundary: its index in `content`, and its offset in `unit`."""
    index = number % (len(content) + 1)
    if unit == "line":
        newline = "\n" if isinstance(content, str) else b"\n"
        return content.rfind(newline, 0, index) + 1, content.count(newline, 0, index)
    if unit == "utf16":
        return index, len(content[:index].encode("utf-16-le")) // 2
    if unit == "byte" and not isinstance(content, bytes):
        return index, len(content[:index].encode()) if isinstance(content, str) else 4 * index
    return index, index


class Machine(RuleBasedStateMachine):
    def __init__(self, location, clock):
        super().__init__()
        self.location, self.clock = location, clock
        self.db = hropedb.connect(location)
        self.docs, self.rules, self.keyed = {}, {}, []
        self.times = []  # the end of each step

    def teardown(self):
        with self.db:
            for doc in self.docs:
                self.db.delete(doc, purge=True)
            for prefix in self.rules:
                self.db.set_retention(prefix)

    def branches(self):
        return [(doc, ref) for doc, model in self.docs.items() for ref in model.heads(False)]

    def branch(self, number):
        doc, ref = pick(self.branches(), number)
        return self.db.branch(doc, ref), self.docs[doc]

    def moved(self, doc, ref, snapshot, action, is_tag=False):
        self.docs[doc].move(ref, Moved(snapshot, action, is_tag, self.clock.days, len(self.times)))

    def committed(self, snapshot, ref, content, *merged):
        model = self.docs.setdefault(snapshot.doc, Document())
        parents = tuple(dict.fromkeys(filter(None, [model.heads().get(ref), *merged])))
        assert (snapshot.parents, snapshot.length) == (parents, len(content))
        model.versions[snapshot.id] = Version(content, parents, snapshot.time, self.clock.days)
        self.moved(snapshot.doc, ref, snapshot.id, "commit")

    @initialize(first=st.tuples(docs, pieces), second=st.tuples(docs, pieces), kept=rules)
    def begin(self, first, second, kept):
        self.put(*first)
        self.put(*second)
        self.set_retention("", kept)

    @rule(doc=docs, piece=pieces)
    def put(self, doc, piece):
        model, content = self.docs.get(doc, Document()), make(doc, piece)
        ref = next(iter(model.heads(False)), None) if model.heads() else "main"
        if ref:
            data = io.BytesIO(content) if KINDS[doc] is bytes else content
            self.committed(self.db.put(doc, data, branch=ref), ref, content)

    @has_branches
    @rule(number=picks, piece=pieces, times=st.integers(1, 4))
    def append(self, number, piece, times):
        branch, model = self.branch(number)
        for added in [make(branch.doc, piece)] + [make(branch.doc, (9, 1))] * (times - 1):
            key = uuid.uuid4().hex
            snapshot = branch.append(added, idempotency_key=key)
            self.committed(snapshot, branch.name, model.content(branch.name) + added)
            self.keyed.append((key, branch.name, added, snapshot.doc, snapshot.id))

    @precondition(lambda self: self.keyed)
    @rule(number=picks)
    def retry(self, number):
        key, ref, added, doc, snapshot = pick(self.keyed, number)
        if snapshot in self.docs[doc].versions:
            again = hropedb.Branch(self.db._service, doc, ref).append(added, idempotency_key=key)
            assert again.id == snapshot
        with pytest.raises(ConflictError):
            self.db.put("other", "write", idempotency_key=key)

    @has_branches
    @rule(number=picks, edits=st.lists(st.tuples(picks, picks, pieces), min_size=1, max_size=3))
    def edit(self, number, edits):
        branch, model = self.branch(number)
        content, unit = model.content(branch.name), pick(UNITS[KINDS[branch.doc]], number // 7)
        listed = []
        for one, other, piece in edits:
            (start, offset), (stop, end) = sorted(place(content, n, unit) for n in (one, other))
            listed.append((offset, end - offset, added := make(branch.doc, piece)))
            content = content[:start] + added + content[stop:]
        snapshot = branch.edit(listed, unit=unit, expect=model.heads()[branch.name])
        self.committed(snapshot, branch.name, content)

    @has_branches
    @rule(number=picks, source=picks, ends=st.tuples(picks, picks))
    def copy_span(self, number, source, ends):
        branch, model = self.branch(number)
        alike = [d for d in self.docs if KINDS[d] is KINDS[branch.doc] and self.docs[d].heads()]
        doc = pick(alike, source)
        at, (content, *_) = pick(self.docs[doc].versions.items(), source // 7)
        unit = pick(UNITS[KINDS[doc]], source // 11)
        (start, offset), (stop, end) = sorted(place(content, n, unit) for n in ends)
        snapshot = branch.append(self.db.checkout(doc, at).span(offset, end, unit=unit))
        self.committed(snapshot, branch.name, model.content(branch.name) + content[start:stop])

    @has_branches
    @rule(number=picks, name=refs, at=picks, is_tag=st.booleans())
    def fork(self, number, name, at, is_tag):
        branch, model = self.branch(number)
        at, fork = pick(model.versions, at), branch.tag if is_tag else branch.fork
        if name in model.heads():
            with pytest.raises(AlreadyExistsError):
                fork(name, at=at)
        else:
            fork(name, at=at[:12])
            self.moved(branch.doc, name, at, "create", is_tag)

    @has_branches
    @rule(number=picks, at=picks)
    def reset(self, number, at):
        branch, model = self.branch(number)
        branch.reset(at := pick(model.versions, at))
        self.moved(branch.doc, branch.name, at, "reset")

    @has_branches
    @rule(number=picks, at=picks, piece=pieces)
    def merge(self, number, at, piece):
        branch, model = self.branch(number)
        ours, theirs = model.heads()[branch.name], pick(model.versions, at)
        if theirs in model.history(ours):
            assert branch.merge(theirs).id == ours
        elif ours in model.history(theirs):
            assert branch.merge(theirs).id == theirs
            self.moved(branch.doc, branch.name, theirs, "forward")
        else:
            related = set(model.history(ours)) & set(model.history(theirs))
            refusal = MergeConflictError if related else NotFoundError
            try:
                merged = branch.merge(theirs)
                content = merged.read()  # the merge tests judge this against git
                assert related
            except refusal:
                merged = branch.merge(theirs, resolved=(content := make(branch.doc, piece)))
            self.committed(merged, branch.name, content, theirs)

    @has_branches
    @rule(numbers=st.lists(picks, min_size=2, max_size=3), piece=pieces, is_stale=st.booleans())
    def transact(self, numbers, piece, is_stale):
        chosen = [pick(self.branches(), number) for number in numbers]
        try:
            with self.db.transaction() as tx:
                for doc, ref in chosen:
                    tx.branch(doc, ref).append(make(doc, piece))
                if is_stale:
                    tx.branch(doc, ref).append(make(doc, piece), expect="0" * 64)
        except ConflictError:
            assert is_stale
            return
        assert not is_stale
        for (doc, ref), snapshot in zip(chosen, tx.snapshots, strict=True):
            self.committed(snapshot, ref, self.docs[doc].content(ref) + make(doc, piece))

    @rule(doc=docs, ref=refs, scope=st.sampled_from(["ref", "ref", "document", "purge"]))
    def delete(self, doc, ref, scope):
        model = self.docs.get(doc, Document())
        tags = model.heads(is_tag=True)
        if scope == "purge" and model.moves:
            self.db.delete(doc, purge=True)
            self.forget(doc)
        elif scope == "ref" and ref in model.heads():
            self.db.delete_tag(doc, ref) if ref in tags else self.db.branch(doc, ref).delete()
            self.moved(doc, ref, None, "delete", ref in tags)
        elif model.heads():
            self.db.delete(doc)
            for name in model.heads():
                self.moved(doc, name, None, "delete", name in tags)
        else:
            with pytest.raises(NotFoundError):
                self.db.delete(doc)

    def forget(self, doc):
        del self.docs[doc]
        self.keyed = [write for write in self.keyed if write[3] != doc]

    @rule(doc=docs, ref=refs)
    def restore(self, doc, ref):
        moves = self.docs.get(doc, Document()).moves.get(ref)
        if moves and not moves[-1].snapshot:
            assert self.db.restore(doc, ref).id == moves[-2].snapshot
            self.moved(doc, ref, moves[-2].snapshot, "create", moves[-1].is_tag)
        else:
            with pytest.raises(AlreadyExistsError if moves else NotFoundError):
                self.db.restore(doc, ref)

    @has_branches
    @rule(number=picks, step=picks)
    def look_back(self, number, step):
        branch, model = self.branch(number)
        step %= len(self.times)
        if earlier := [moved for moved in model.moves[branch.name] if moved.step <= step]:
            try:
                found = self.db.checkout(branch.doc, branch.name, as_of=self.times[step]).id
            except NotFoundError:
                found = None
            assert found == (held if (held := earlier[-1].snapshot) in model.versions else None)

    @rule(prefix=st.sampled_from(["", "a/"]), kept=rules)
    def set_retention(self, prefix, kept):
        spans = {k: timedelta(v) for k, v in list(kept._asdict().items())[1:] if v is not None}
        self.db.set_retention(prefix, keep_last=kept.keep_last, **spans)
        self.rules[prefix] = kept

    def rule_for(self, doc):
        general = self.rules[""]
        special = self.rules.get(doc[:2], Rule())
        if special.undo_window is None and special != Rule():
            return special._replace(undo_window=general.undo_window)
        return general if special == Rule() else special

    @precondition(lambda self: not self.location.startswith("http"))
    @rule(count=st.sampled_from([2, 4, 8]))
    def let_days_pass(self, count):
        self.clock.days += count
        self.keyed = []

    @rule()
    def gc(self):
        expected = [(0, 0)]
        for doc, model in list(self.docs.items()):
            expected.append(model.collect(self.rule_for(doc), self.clock.days, len(self.times)))
            if not model.moves:
                self.forget(doc)
        for report in (self.db.gc(dry_run=True), self.db.gc()):
            assert (report.branches, report.snapshots) == tuple(map(sum, zip(*expected)))  # noqa: B905
        self.reopen()

    @rule()
    def reopen(self):
        self.db.close()
        self.db = hropedb.connect(self.location)
        assert self.db.verify().problems == []
        assert self.db.stats().snapshots == sum(len(m.versions) for m in self.docs.values())
        for doc, model in self.docs.items():
            for at, version in model.versions.items() if model.heads() else ():
                assert self.db.checkout(doc, at).read() == version.content
            for ref, head in model.heads(is_tag=False).items():
                branch = self.db.branch(doc, ref)
                assert [snapshot.id for snapshot in branch.log()] == model.history(head)
                moves = [(moved.snapshot, moved.action) for moved in branch.moves()]
                assert moves == [moved[:2] for moved in reversed(model.moves[ref])]

    @rule(doc=docs)
    def search(self, doc):
        model = self.docs.get(doc, Document())
        found = [snapshot.id for snapshot in self.db.snapshots(doc)]
        assert sorted(found) == sorted(model.versions if model.heads() else ())

    @precondition(lambda self: not re.match(r"\w+://", self.location))
    @rule(is_backup=st.booleans())
    def copy_files(self, is_backup):
        if not is_backup:
            self.db.compact()
            return
        with tempfile.TemporaryDirectory() as folder:
            self.db.backup(folder)
            assert sound_contents(folder) == contents(self.db)

    @invariant()
    def agrees(self):
        self.times.append(self.clock.now())
        live = {doc: model for doc, model in sorted(self.docs.items()) if model.heads()}
        assert self.db.docs() == list(live)
        for doc, model in live.items():
            assert self.db.branches(doc) == list(model.heads(is_tag=False))
            assert self.db.tags(doc) == list(model.heads(is_tag=True))
            for ref, head in model.heads().items():
                snapshot = self.db.checkout(doc, ref)
                assert (snapshot.id, snapshot.read()) == (head, model.content(ref))


def test_every_operation_agrees_with_the_model(location, small_steps, clock):
    examples = int(os.environ.get("HROPEDB_MODEL_RUNS", 3 if "://" in location else 20))
    run_state_machine_as_test(
        lambda: Machine(location, clock),
        settings=settings(max_examples=examples, stateful_step_count=50, phases=[Phase.generate]),
    )
