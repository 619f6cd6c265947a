"""What crosses the socket, and the client's rewriting of large documents."""

import gzip
import io
import socket
import threading
import tracemalloc
from array import array
from datetime import timedelta

import pytest

from bench.corpus import prose
from hropedb import ConflictError, InvalidInputError, NotFoundError, Rope
from hropedb.sdk.remote.transport import Transport
from tests.sync.support import noise, with_insertions

MB = 1 << 20


@pytest.fixture
def traffic(monkeypatch):
    """Runs something, and returns the bytes that this thread's sockets sent and received."""
    counts, send, receive = [], socket.socket.sendall, socket.socket.recv_into
    me = threading.current_thread()

    def count(result, size):
        if threading.current_thread() is me:
            counts.append(size)
        return result

    monkeypatch.setattr(socket.socket, "sendall", lambda *a: count(send(*a), len(a[1])))
    monkeypatch.setattr(socket.socket, "recv_into", lambda *a: count(n := receive(*a), n))

    def measure(work):
        counts.clear()
        work()
        return sum(counts)

    return measure


@pytest.fixture
def before(monkeypatch):
    """Runs `action(send)` in place of the first request of that sync call."""
    real, actions = Transport.open, {}

    def intercept(self, method, path, query=None, *more, **options):
        def send():
            return real(self, method, path, query, *more, **options)

        action = actions.pop((query or {}).get("call"), None)
        if action:
            action(send)
        return send()

    monkeypatch.setattr(Transport, "open", intercept)
    return actions.__setitem__


def test_a_hundred_insertions_cost_under_two_megabytes(source, target, remote, traffic):
    data = noise(24 * MB)
    versions = [with_insertions(data, 100, seed) for seed in range(3)]
    source.put("big", data)
    assert traffic(lambda: source.push(remote)) > len(data)
    stored = target.stats().unique_bytes
    source.put("big", versions[0])
    assert traffic(lambda: source.push(remote)) < 2_000_000
    assert traffic(lambda: remote.put("big", io.BytesIO(versions[1]))) < 2_000_000
    assert traffic(lambda: source.pull(remote)) < 2_000_000
    assert source.checkout("big").read() == versions[1]
    remote.put("another name", versions[2])
    assert target.stats().unique_bytes - stored < 2_000_000


def as_file(data):
    file = io.BytesIO(b"skipped" + data)
    file.seek(7)
    return file


TEXT = noise(700_000).decode("latin-1") + "🙂" + prose(100_000)
TOKENS = array("I", noise(2 * MB))


@pytest.mark.parametrize(
    ("old", "convert"),
    [
        (TEXT, str),
        (TEXT, str.encode),
        (TEXT, Rope),
        (TEXT, lambda text: as_file(text.encode())),
        (TOKENS, list),
        (noise(MB), bytearray),
        (bytes(MB) + noise(MB) + bytes(MB), bytes),
    ],
    ids=["str", "bytes as text", "rope", "file", "tokens", "bytes", "zeros"],
)
def test_every_form_of_content_sends_only_its_change(target, remote, traffic, old, convert):
    first = target.put("doc", old)
    new = old[:300_000] + old[5:50] + old[300_700:]
    given, main = convert(new), remote.branch("doc")
    assert traffic(lambda: main.write(given, message="why", meta={"n": 1})) < 30_000
    head = target.checkout("doc")
    assert head.fingerprint == Rope(new).fingerprint
    assert (head.parents, head.message, head.meta) == ((first.id,), "why", {"n": 1})
    assert not isinstance(given, io.BytesIO) or given.read() == b""


def test_content_that_shares_nothing_costs_little_more(target, remote, traffic):
    target.put("doc", noise(12 * MB))
    new = noise(24 * MB, 1)
    assert traffic(lambda: remote.put("doc", new)) < 1.03 * len(new)
    assert target.checkout("doc").fingerprint == Rope(new).fingerprint


def test_a_large_text_is_never_copied_whole(target, remote):
    text = prose(MB) * 64
    target.put("doc", Rope(text[:MB]) * 64)
    text = f"{text[: 40 * MB]}é{text[40 * MB :]}"
    tracemalloc.start()
    try:
        written = remote.put("doc", text)
        assert tracemalloc.get_traced_memory()[1] < 24 * MB  # the server's too
    finally:
        tracemalloc.stop()
    assert written.fingerprint == Rope(text).fingerprint


OLD, NEW = noise(MB), noise(MB)[:500_000] + b"new" + noise(MB)[500_000:]


@pytest.mark.parametrize("call", ["roots", "outline", "receive", "rewrite"])
def test_the_head_may_move_and_be_collected_meanwhile(target, remote, before, call):
    target.put("doc", OLD)
    target.set_retention(keep_last=1, undo_window=timedelta(0))
    between = []
    before(call, lambda _: (between.append(target.put("doc", b"between")), target.gc()))
    written = remote.put("doc", as_file(NEW))
    assert (written.read(), written.parents) == (NEW, (between[0].id,))
    assert target.verify().problems == []


def test_expect_is_judged_at_the_commit(target, remote, before):
    head = target.put("doc", OLD)
    before("rewrite", lambda _: target.append("doc", b"!"))
    with pytest.raises(ConflictError):
        remote.put("doc", NEW, expect=head)
    assert target.checkout("doc").read() == OLD + b"!"
    assert target.gc().nodes > 0


def test_a_lost_answer_lands_once(target, remote, before):
    head = target.put("doc", OLD)
    before("rewrite", lambda send: send().close())
    assert remote.put("doc", NEW, expect=head).parents == (head.id,)
    assert len(list(target.checkout("doc").log())) == 2


def test_a_key_holds_whichever_way_the_content_went(target, remote):
    whole = remote.put("doc", OLD, idempotency_key="first é")
    delta = remote.put("doc", NEW, idempotency_key="second")
    assert remote.put("doc", OLD, idempotency_key="first é") == whole
    target.put("doc", b"small")
    assert remote.put("doc", NEW, idempotency_key="second") == delta
    target.put("doc", OLD)
    with pytest.raises(ConflictError, match="another write"):
        remote.put("doc", OLD, idempotency_key="second")


def test_a_file_that_changes_while_it_is_sent_is_stored_as_it_ends_up(target, remote, before):
    target.put("doc", OLD)
    file = io.BytesIO(NEW)
    before("roots", lambda _: file.getbuffer().__setitem__(slice(500_000, 500_003), b"NEW"))
    assert remote.put("doc", file).read() == NEW.replace(b"new", b"NEW")


def test_a_file_that_is_slow_to_seek_goes_whole(target, remote):
    target.put("doc", OLD)
    with gzip.open(io.BytesIO(gzip.compress(NEW, 1))) as file:
        assert remote.put("doc", file).read() == NEW


def test_mistakes_are_the_same_as_for_a_small_write(target, remote):
    text = prose(400_000)
    remote.create("doc", text).tag("v1")
    for content, options, error in [
        (text.encode() + b"\xff", {}, "invalid UTF-8 at byte 400000"),
        (text + "\ud800", {}, "surrogate"),
        (TOKENS, {}, "mixed kinds"),
        (Rope(text.encode()), {}, "mixed kinds"),
        (text, {"kind": "bytes"}, "mixed kinds"),
        (text, {"branch": "v1"}, "is a tag"),
        (text, {"branch": "none"}, "no branch"),
    ]:
        with pytest.raises((InvalidInputError, NotFoundError), match=error):
            remote.put("doc", content, **options)
    assert target.stats().snapshots == 1
