"""Remembered names, content that comes along, and writes against a base: cheap, and never stale."""

import json
import random
import subprocess
import sys
from array import array
from contextlib import contextmanager
from datetime import timedelta

import pytest

import hropedb
from bench.corpus import prose
from hropedb import NotFoundError, Rope
from hropedb.rope.calls import work_done
from hropedb.sdk import snapshot
from hropedb.sdk.remote.transport import Transport
from hropedb.storage.folder.environment import Environment
from hropedb.storage.nodes import Nodes
from tests.backends.http import serving


def counting(monkeypatch, owner, name):
    """A list that grows with each call of that method."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(snapshot, "monotonic", lambda: now[0])
    return now


def everyday_reads(db):
    return db.chat("chat").messages(last=2), len(db.chat("chat")), db.checkout("p", "v1").read()


def fill(db):
    db.chat("chat").append([{"n": n} for n in range(500)])
    db.create("p", "Be brief.").tag("v1")
    return [{"n": 498}, {"n": 499}], 500, "Be brief."


def test_a_read_takes_one_transaction_and_a_repeat_none(embedded, monkeypatch):
    expected = fill(embedded)
    transactions = counting(monkeypatch, Environment, "run")
    assert everyday_reads(embedded) == everyday_reads(embedded) == expected
    assert len(transactions) == 2  # one for each name
    embedded.chat("chat").append([{}])
    assert len(transactions) == 3


def test_each_everyday_call_is_one_request(folder, monkeypatch):
    with serving(folder) as url, hropedb.connect(url) as db:
        expected = fill(db)
        requests = counting(monkeypatch, Transport, "open")
        assert everyday_reads(db) == expected
        db.chat("chat").append([{}])
        db.chat("chat").fork("retry", messages=3).replace(0, 1, [])
        assert len(requests) == 6


WRITER = """
import sys, hropedb
with hropedb.connect(sys.argv[1]) as db:
    for line in sys.stdin:
        exec(line)
        print(flush=True)
"""


@pytest.mark.slow
def test_another_processs_commit_shows_at_once(embedded, folder):
    main = embedded.create("doc", "first")
    command = [sys.executable, "-c", WRITER, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as p:

        def elsewhere(statement):
            main.read(), main.read()  # so that the name is remembered
            print(statement, file=p.stdin, flush=True)
            assert p.stdout.readline()

        for size in (1, 2, 400_000, 400_001, 3, 4):  # by the journal, and by LMDB alone
            elsewhere(f"import bench.corpus; db.put('doc', bench.corpus.prose({size}, {size}))")
            assert main.read() == prose(size, size)
        elsewhere("db.delete('doc', purge=True); db.gc()")
        with pytest.raises(NotFoundError):
            main.read()


def test_what_a_checkout_brought_is_not_read_after_a_purge(db, stopped_clock):
    db.put("doc", "secret")
    held = db.checkout("doc")
    db.delete("doc", purge=True)
    with pytest.raises(NotFoundError):
        held.read()
    db.put("doc", "secret")
    held = db.checkout("doc")
    purge = hropedb.protocol.operations.DeleteDocument("doc", purge=True)
    db._service.commit([purge])  # as by another process
    stopped_clock[0] += 1
    with pytest.raises(NotFoundError):
        held.read()


def test_a_read_that_gc_overtakes_starts_again(embedded, folder, monkeypatch):
    embedded.set_retention(keep_last=1, undo_window=timedelta(0))
    embedded.put("doc", prose(300_000, seed=1))
    tree = type(embedded._service._reads).tree

    def overtaken(reads, record):
        monkeypatch.undo()
        embedded.put("doc", "newer")
        assert embedded.gc().nodes > 100
        return tree(reads, record)

    with hropedb.connect(folder) as cold:
        monkeypatch.setattr(type(cold._service._reads), "tree", overtaken)
        assert cold.branch("doc").read() == "newer"


@contextmanager
def hashing_at_most(most):
    before = work_done().hashed
    yield
    assert work_done().hashed - before <= most


@pytest.mark.parametrize("size", [200_000, 600_000])
@pytest.mark.parametrize("name", ["one name", "requests/{}"])
def test_a_request_that_extends_an_earlier_one_costs_its_difference(
    embedded, monkeypatch, size, name
):
    histories = [[prose(size, seed=session)] for session in range(3)]
    look_ups = counting(monkeypatch, Nodes, "without_stored")
    for number in range(18):
        history = histories[number % 3]
        history.append(prose(700, seed=100 + number))
        body = json.dumps({"id": "#" * (number % 7), "messages": history, "stream": True})
        look_ups.clear()
        with hashing_at_most(16 if number >= 6 else 10_000):
            stored = embedded.put(name.format(number), body)
        assert number < 6 or not look_ups
        assert (stored.fingerprint, stored.read()) == (Rope(body).fingerprint, body)
    assert embedded.verify().problems == []


def test_a_record_that_repeats_the_one_before_costs_its_difference(embedded):
    state, log = prose(100_000), embedded.create("log", "")
    for step in range(6):
        state += prose(500, seed=step)
        with hashing_at_most(20 if step else 200):
            log.append(f"step {step}: {state}\n")
    assert log.head.fingerprint == Rope(log.read()).fingerprint


@pytest.mark.parametrize("kind", ["text", "bytes", "tokens"])
def test_any_rewrite_gives_the_canonical_tree_and_stores_all_of_it(embedded, folder, kind):
    rng = random.Random(kind)
    make = {
        "text": lambda n: "".join(rng.choices("ak\né😀", k=n)),
        "bytes": rng.randbytes,
        "tokens": lambda n: array("I", rng.randbytes(4 * n)),
    }[kind]
    content, written = make(40_000), {}
    for step in range(40):
        at, other = sorted(rng.randrange(len(content) + 1) for _ in range(2))
        middle = rng.choice([content[at:other], content[:at][-9000:], make(other % 3000)])
        content = (content[:at] + make(step % 3) + middle + content[other:])[:60_000]
        made = embedded.put(f"doc/{rng.randrange(3)}", content)
        assert made.fingerprint == Rope(content).fingerprint
        written[made] = made.read_bytes()
    with hropedb.connect(folder) as cold:
        assert {s: cold.checkout(s.doc, s.id).read_bytes() for s in written} == written


def test_a_base_that_gc_has_taken_is_not_relied_on(db, location):
    text = prose(100_000)
    db.put("gone", text)
    with hropedb.connect(location) as other:
        other.delete("gone", purge=True)
        assert other.gc().nodes > 50
        db.put("kept", text + "more")
        assert other.checkout("kept").read() == text + "more"
        assert other.verify().problems == []


def test_a_long_write_with_a_key_is_recognised_whatever_has_been_written_since(embedded):
    text = prose(400_000)
    first = embedded.put("doc", text, idempotency_key="key")
    assert embedded.put("doc", text, idempotency_key="key") == first
