"""What is special to a connection by URL. The behaviour suite covers the rest."""

import io
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import hropedb
from bench.corpus import prose
from hropedb import Rope
from hropedb.errors import CorruptionError, HropeError, InvalidInputError, UnavailableError
from hropedb.versioning import streaming
from tests.server.balancer import balancing

MISTAKES = [
    lambda db: db.checkout("a/../b"),
    lambda db: db.checkout(5),
    lambda db: db.checkout("a", ""),
    lambda db: db.checkout("a", "\ud800"),
    lambda db: db.checkout("a", as_of=datetime.min.replace(tzinfo=UTC)),
    lambda db: db.checkout("a").read(2, 99),
    lambda db: db.checkout("a").read(unit="word"),
    lambda db: db.checkout("a").measure("token"),
    lambda db: db.put("a", "\ud83d" + "\ude00"),
    lambda db: db.put("a", "x" * 300_000 + "\ud83d"),
    lambda db: db.put("a", [1]),
    lambda db: db.put("a", Rope(b"bytes")),
    lambda db: db.put("a", Rope(b"bytes") * 100_000),
    lambda db: db.put("new", Rope("text") * 100_000, kind="bytes"),
    lambda db: db.put("a", io.BytesIO(b"\xff")),
    lambda db: db.put("a", "x", expect="0" * 64),
    lambda db: db.create("a"),
    lambda db: db.branch("a").edit([(0, 0, "x")], unit="raw"),
    lambda db: db.branch("a").fork("deadbeef"),
    lambda db: db.branch("a").replace("zzz", ""),
    lambda db: db.docs(5),
    lambda db: db.docs(after=5),
    lambda db: db.prefix_tree([], block_size=0),
    lambda db: db.set_retention(keep_last=0),
    lambda db: db.set_retention(max_age=5),
]


def test_errors_are_those_of_a_folder(remote, embedded):
    embedded.put("a", "text")
    for number, mistake in enumerate(MISTAKES):
        raised = []
        for db in (embedded, remote):
            with pytest.raises(HropeError) as caught:
                mistake(db)
            raised.append((type(caught.value), str(caught.value)))
        assert raised[0] == raised[1], number


def test_values_survive_the_trip(remote, embedded):
    deep = {"big": 10**30, "f": 0.1, "z": None}
    for _ in range(63):
        deep = {"d": deep}
    made = remote.put("a", "x", author="é", message="\0\n", meta=deep, idempotency_key=" é%41 ")
    assert made._record == embedded.checkout("a")._record and made.meta == deep
    for meta in (deep, {"long": "é" * 32_000}):
        assert [remote.put("m", "", meta=meta)] == list(remote.snapshots("m", meta=meta))
    remote.set_retention("a", max_age=timedelta(days=400, microseconds=1), undo_window=timedelta())
    assert remote.retention() == embedded.retention() != {}
    assert remote.stats("a") == embedded.stats("a")
    with pytest.raises(InvalidInputError, match="over HTTP"):
        remote.backup("anywhere")


def test_a_transaction_may_be_larger_than_a_body(remote, embedded):
    texts = [f"{n} " + prose(100_000) * 90 for n in range(8)]
    with remote.transaction() as tx:
        for n, text in enumerate(texts):
            tx.put(str(n), (text, Rope(text), io.BytesIO(text.encode()))[n % 3], kind="text")
        tx.put("small", "s")
        tx.append("small", io.BytesIO(b"t" * 300_000))
    embedded.gc()
    assert [s.fingerprint for s in tx.snapshots[:8]] == [Rope(text).fingerprint for text in texts]
    assert remote.checkout("7").read() == texts[7]
    assert remote.checkout("small").read() == "s" + "t" * 300_000
    assert not embedded.verify().problems


def test_a_write_whose_answer_is_lost_lands_once(url, embedded):
    fates = []
    with (
        balancing(url, is_lost=lambda _: fates and fates.pop()) as front,
        hropedb.connect(front) as db,
    ):
        main, file = db.create("a", ""), io.BytesIO(b"skipped" + b"f" * 400_000)
        file.seek(7)
        for content in ("x", file):
            fates += [True, True]
            main.append(content)
            assert not fates
        assert main.read() == "x" + "f" * 400_000 and len(list(main.log())) == 3

        class Pipe:
            read = io.BytesIO(b"once").read

        fates.append(True)
        with pytest.raises(UnavailableError, match="read twice"):
            main.append(Pipe())
    assert embedded.checkout("a").read().endswith("fonce")


def test_damage_found_in_mid_stream_is_still_a_corruption_error(remote, api, monkeypatch):
    def damaged(*_, **__):
        raise CorruptionError("node 00 is damaged")

    snapshot = remote.put("a", bytes(3 << 20))
    monkeypatch.setattr(streaming._Reading, "_read", damaged)
    with pytest.raises(CorruptionError, match="node 00"):
        snapshot.read()
    with pytest.raises(Exception, match="without sending complete"):
        api.get("/v1/docs/a")


def test_no_call_waits_for_ever():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        db = hropedb.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
        with pytest.raises(UnavailableError, match="did not answer"):
            db.docs()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="can't reach"):
            hropedb.connect(f"http://127.0.0.1:{deaf.getsockname()[1]}").docs()
    db.close()
    with pytest.raises(UnavailableError, match="closed"):
        db.docs()


def test_bad_settings_are_refused_without_showing_secrets(url):
    for where, options in [
        ("http://", {}),
        (url + "?a=1", {}),
        (url.replace("//", "//me:secret@"), {}),
        (url, {"token": "secret\r\nx: y"}),
        (url, {"timeout": 0}),
    ]:
        with pytest.raises(InvalidInputError) as caught:
            hropedb.connect(where, **options)
        assert "secret" not in str(caught.value)


def test_a_folder_needs_no_http_library(folder):
    program = "import sys, hropedb; hropedb.connect(sys.argv[1]).put('a', 'x'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, folder], text=True).split()
    assert not {"httpx", "fastapi", "pydantic"} & set(loaded)
