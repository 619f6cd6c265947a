"""Crowds, slow callers and vanished ones; and what a server does unasked."""

import json
import signal
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest

import hropedb
from hropedb.storage.backend import Space
from hropedb.storage.pins import all_pins
from hropedb.storage.upload import STEP_BYTES
from hropedb_server.background import upkeep
from tests.backends.http import serving
from tests.server.helpers import (
    Caller,
    client,
    events,
    eventually,
    metric,
    problem,
    served,
    write_lock,
)

MB = 1 << 20
OVER_A_STEP = STEP_BYTES * 3 // 2


def pins(db):
    return db._service.backend.read(all_pins)


def test_writes_share_a_commit_and_a_failure_harms_no_other(api, url, embedded):
    embedded.put("a", "")
    before = metric(api, "hropedb_transactions_total")
    with ExitStack() as stack:
        callers = [stack.enter_context(Caller(url)) for _ in range(40)]
        with write_lock(embedded):
            for n, caller in enumerate(callers):
                body = json.dumps({"edits": [[0 if n % 4 else 999, 0, f"{n};"]]}).encode()
                caller.begin("POST /v1/edits/a", body, content_length=len(body))
            for _ in range(5):  # and the loop is free for reads meanwhile
                assert api.get("/v1/docs/a").text == ""
        statuses = [caller.answer().status_code for caller in callers]
    assert statuses == [200 if n % 4 else 400 for n in range(40)]
    assert set(embedded.checkout("a").read().split(";")[:-1]) == {
        str(n) for n in range(40) if n % 4
    }
    assert metric(api, "hropedb_transactions_total") - before <= 3


def test_a_full_server_says_503_and_the_client_tries_again(folder):
    with serving(folder, max_requests=2) as url, client(url) as api, ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(Caller(url)).begin("PUT /v1/docs/slow", content_length=1)
        eventually(lambda: api.get("/v1/docs").status_code == 503)
        refusal = api.get("/v1/docs")
        assert (problem(refusal), refusal.headers["retry-after"]) == ((503, "unavailable"), "1")
        assert api.get("/healthz").is_success
        threading.Timer(0.3, stack.close).start()
        with hropedb.connect(url) as db:
            assert db.put("a", "x").doc == "a" and db.docs() == ["a"]


def test_bodies_share_a_bounded_buffer(folder, embedded):
    with serving(folder, buffer_bytes=2 * MB) as url, client(url) as api:
        with Caller(url) as slow:
            slow.begin("PUT /v1/docs/slow", bytes(OVER_A_STEP), content_length=99 * MB)
            eventually(lambda: pins(embedded))
            assert problem(api.put("/v1/docs/big", content=bytes(3 * MB))) == (503, "unavailable")
            assert api.put("/v1/docs/small", content=b"x").is_success
        eventually(lambda: api.put("/v1/docs/big", content=bytes(3 * MB)).is_success)


def test_a_slow_or_vanished_upload_holds_no_lock_and_leaves_nothing(api, url, embedded):
    with ExitStack() as stack:
        stack.enter_context(Caller(url)).begin(
            "PUT /v1/docs/a", bytes(OVER_A_STEP), content_length=99 * MB
        )
        for _ in range(30):  # more than there are threads
            stack.enter_context(Caller(url)).begin(
                "PUT /v1/docs/b", bytes(MB), content_length=2 * MB
            )
        eventually(lambda: pins(embedded))
        assert api.put("/v1/docs/other", content=bytes(2 * MB)).is_success
    eventually(lambda: not pins(embedded))
    assert embedded.docs() == ["other"] and not embedded.verify().problems


def test_a_download_that_is_dropped_or_never_read_is_ended(folder, embedded):
    embedded.put("a", bytes(MB))
    for _ in range(12):
        embedded.append("a", embedded.checkout("a").span())
    for stall_seconds, is_dropped in ((60, True), (0.3, False)):
        with serving(folder, stall_seconds=stall_seconds) as url, Caller(url) as caller:
            assert caller.begin("GET /v1/docs/a").socket.recv(12) == b"HTTP/1.1 200"
            if is_dropped:
                assert pins(embedded)
                caller.socket.close()
            eventually(lambda: not pins(embedded))


def test_a_caller_who_stalls_is_let_go(folder):
    with serving(folder, stall_seconds=0.3) as url, Caller(url) as head, Caller(url) as body:
        head.socket.sendall(b"GET /v1/docs HTTP/1.1\r\nhost: loc")
        body.begin("PUT /v1/docs/a", b"half", content_length=8)
        assert problem(body.answer()) == (408, "unavailable")
        with pytest.raises(ConnectionError):
            head.answer()


def test_the_feed_resumes_from_a_cursor(api, remote, embedded):
    def docs(response, count):
        feed = (event for event in events(response) if "data" in event)
        got = [next(feed) for _ in range(count)]
        return [e.get("event") or json.loads(e["data"])["doc"] for e in got], got[-1].get("id")

    embedded.put("f/before", "x")
    with api.stream("GET", "/v1/feed?prefix=f/") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        remote.put("f/1", "x", message="two\n\nlines")
        remote.put("other", "x")
        embedded.put("f/2", "x")  # not through this server
        seen, cursor = docs(response, 2)
    assert seen == ["f/1", "f/2"]
    with embedded.transaction() as tx:
        for n in range(250):
            tx.put(f"f/{n}", "y")
    with api.stream("GET", "/v1/feed?after=0", headers={"last-event-id": cursor}) as response:
        assert docs(response, 250)[0] == [f"f/{n}" for n in range(250)]

    embedded.delete("f/1")
    embedded.put("f/2", "z")
    embedded.set_retention(undo_window=timedelta(0))
    embedded.gc()
    with api.stream("GET", f"/v1/feed?after={cursor}") as response:
        assert docs(response, 1)[0] == ["gap"]


def test_scheduled_gc_has_a_process_that_never_outlives_the_server(folder, embedded):
    def is_running(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()

    def children(pid):
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return [child for task in tasks for child in (task / "children").read_text().split()]

    for stop in (signal.SIGTERM, signal.SIGKILL):
        with (
            embedded._service.backend.collecting(),  # so that it waits
            served(folder, "--gc-hours", 0.1 / 3600) as server,
        ):
            [collector] = eventually(lambda: children(server.process.pid))
            server.process.send_signal(stop)
            eventually(lambda pid=collector: not is_running(pid))


def test_a_scheduled_gc_that_fails_is_counted_and_logged_with_no_name(folder, embedded):
    head = embedded.put("secret", "x")
    backend = embedded._service.backend
    backend.write(lambda writer: writer.drop_snapshots(writer.document("secret"), [head.id[:32]]))
    with served(folder, "--gc-hours", 0.1 / 3600) as server, client(server.url) as api:
        eventually(lambda: metric(api, 'hropedb_upkeep_runs_total{outcome="failed",task="gc"}'))
        lines = server.lines()
    assert ("gc stopped", "CorruptionError") in [(n["event"], n.get("error")) for n in lines]
    assert "secret" not in str(lines)


@pytest.mark.slow
def test_a_scheduled_gc_that_failed_is_tried_again_long_before_the_next(
    folder, embedded, monkeypatch
):
    monkeypatch.setattr(upkeep, "GC_RETRY_SECONDS", 0)
    monkeypatch.setattr(upkeep, "GC_CHECK_SECONDS", 0.05)
    head, backend = embedded.put("a", "x"), embedded._service.backend
    backend.write(lambda writer: writer.drop_snapshots(writer.document("a"), [head.id[:32]]))
    backend.write(lambda writer: writer.set_value(Space.SETTINGS, b"last scheduled gc", b"1"))
    runs = 'hropedb_upkeep_runs_total{outcome="%s",task="gc"}'
    with serving(folder, gc_hours=24) as url, client(url) as api:
        failed, done = metric(api, runs % "failed"), metric(api, runs % "done")
        eventually(lambda: metric(api, runs % "failed") > failed)
        embedded.delete("a", purge=True)
        eventually(lambda: metric(api, runs % "done") > done)


@pytest.mark.slow
def test_compact_waits_for_the_servers_own_gc(folder):
    with served(folder, "--gc-hours", 0.01 / 3600) as server, client(server.url) as api:
        api.put("/v1/docs/a", content=b"x")
        while metric(api, 'hropedb_upkeep_runs_total{outcome="done",task="gc"}') < 3:
            assert api.post("/v1/compact").status_code == 204
            time.sleep(0.1)


def test_the_catalog_and_gc_need_no_caller(folder, embedded):
    embedded.set_retention(keep_last=1, undo_window=timedelta(0))
    with serving(folder, gc_hours=0.5 / 3600) as url, client(url) as api:
        done = 'hropedb_upkeep_runs_total{outcome="done",task="catalog"}'
        before = metric(api, done)
        for n in range(5):
            embedded.put("a", str(n))
        eventually(lambda: len(list(embedded.branch("a").log())) == 1)
        eventually(lambda: metric(api, done) > before)
    with closing(sqlite3.connect(folder / "catalog.sqlite", timeout=60)) as catalog:
        assert catalog.execute("SELECT count(*) FROM hropedb_snapshots").fetchone()[0] >= 1
