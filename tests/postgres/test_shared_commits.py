"""Writes that queue for one document share a transaction, in a server and among threads."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import hropedb
from hropedb.protocol import operations as ops
from hropedb.versioning.commit import Request
from tests.backends.http import serving
from tests.server.helpers import Caller, client, eventually, metric, write_lock


def append(doc, text, expect=None):
    return ops.Append(doc, "main", expect, content=text, create=True)


def run(db, *requests):
    db._service.committer.run(list(requests))
    return [type(request.outcome) for request in requests]


def test_a_server_groups_one_documents_writes_and_lets_others_pass(url, one):
    one.put("a", "")
    with serving(url) as where, client(where) as api, ExitStack() as stack:
        before = metric(api, "hropedb_transactions_total")
        callers = [stack.enter_context(Caller(where)) for _ in range(40)]
        with write_lock(one, "a"):
            for n, caller in enumerate(callers):
                body = json.dumps({"edits": [[0 if n % 4 else 999, 0, f"{n};"]]}).encode()
                caller.begin("POST /v1/edits/a", body, content_length=len(body), idempotency_key=n)
            for _ in range(5):
                assert api.put("/v1/docs/b").is_success
        statuses = [caller.answer().status_code for caller in callers]
        assert metric(api, "hropedb_transactions_total") - before <= 5 + 3
    assert statuses == [200 if n % 4 else 400 for n in range(40)]
    landed = one.checkout("a").read().split(";")[:-1]
    assert sorted(map(int, landed)) == [n for n in range(40) if n % 4]
    assert one.verify().problems == []


def test_threads_share_a_transaction_only_if_they_name_the_same_documents(one, other, monkeypatch):
    committer, groups = one._service.committer, []
    commit = committer.run
    monkeypatch.setattr(committer, "run", lambda group: (groups.append(len(group)), commit(group)))

    def both():
        with one.transaction() as tx:
            tx.append("a", "!")
            tx.append("b", "!")

    with ThreadPoolExecutor(10) as pool, write_lock(other, "b"):
        with write_lock(other, "a"):
            writes = [pool.submit(one.append, "a", "x")]
            eventually(lambda: groups)
            waiting = committer._by_doc["a"].waiting
            writes += [pool.submit(one.append, "a", "x") for _ in range(8)]
            eventually(lambda: len(waiting) == 8)
            last = pool.submit(both)
            eventually(lambda: len(waiting) == 9)
        eventually(lambda: other.docs() and other.checkout("a").read() == "x" * 9)
    assert len({write.result().id for write in writes}) == 9 and last.result() is None
    assert groups == [1, 8, 1]


def test_a_request_that_fails_halfway_leaves_nothing(one, other):
    one.create("a", "1").fork("side").delete()
    before = list(one.changes())
    doomed = [
        append("a", "lost"),
        ops.Restore("a", "side"),
        ops.DeleteRef("a", "side"),
        ops.Restore("a", "side"),  # which sends all that went before
        ops.DeleteDocument("a", "main", purge=True),
        append("a", "new"),
        append("a", "?", expect="0" * 64),
    ]
    assert run(
        one,
        Request([append("a", "2")], "first"),
        Request(doomed, "second"),
        Request([append("a", "lost")], "second"),
        Request([append("a", "2")], "first"),
    ) == [list, hropedb.ConflictError, list, list]
    assert other.checkout("a").read() == "12lost"
    assert other.branches("a") == ["main"] and other.stats().snapshots == 3
    assert [move.action for move in other.changes(before[-1].position)] == ["commit"] * 2
    assert other.verify().problems == []


def test_a_group_takes_few_round_trips(proxy):
    with hropedb.connect(proxy.url) as db:
        db.put("a", "")
        before = proxy.trips
        outcomes = run(db, *(Request([append("a", "x")], str(n)) for n in range(32)))
        assert outcomes == [list] * 32 and proxy.trips - before <= 8  # with a step of packing
