"""Interruptions, gc on either side, and peers that send what they should not."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from bench.corpus import prose
from hropedb import (
    CorruptionError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    Rope,
    UnavailableError,
)
from hropedb.sdk.sync import peer_of
from hropedb.storage import pins
from hropedb.storage.backend import Space
from hropedb.storage.records import Note, Record, now_us, pack, snapshot_id
from hropedb.sync import batching, compare, sender, wire
from hropedb.sync.peer import Copy, Head, RecipePart, SnapshotName
from tests.sync.support import contents, noise, sync


@pytest.fixture
def small_requests(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(sender, "BATCH_BYTES", 100_000)


def fill(db):
    main = db.create("a", noise(50_000))
    for n in range(6):
        main.append(noise(50_000, n + 1))
    db.put("b", noise(3_000_000, 9))
    return 3_350_000


def test_an_interruption_at_any_call_resumes(source, target, direction, small_requests):
    size = fill(source)
    target.set_retention(undo_window=timedelta(0))
    total_bytes = 0
    for allowed in range(100):
        calls = []

        def cut(call, result, allowed=allowed, calls=calls):
            nonlocal total_bytes
            calls.append(call)
            if len(calls) > allowed:
                raise UnavailableError("the line is down")

        def count(call, arguments):
            nonlocal total_bytes
            if call == "receive":
                pieces = [piece for part in arguments[0] for piece in part.pieces]
                total_bytes += sum(len(piece) for piece in pieces if isinstance(piece, bytes))

        try:
            sync(direction, source, target, before=count, after=cut)
            break
        except UnavailableError:
            assert contents(target) in ({}, contents(source))
            target.gc()
    assert allowed > 5
    assert total_bytes <= size
    assert contents(target) == contents(source)
    assert target.verify().problems == []


def collage(rng, rope):
    """Some of the rope, moved about and repeated, with new content and padding between."""
    parts = []
    for _ in range(rng.randrange(1, 6)):
        start, stop = sorted(rng.choices(range(len(rope) + 1), k=2))
        fresh = Rope(rng.randbytes(rng.choice([1, 900, 60_000])).decode("latin-1"))
        part = rng.choice([rope, rope[start:stop], fresh, Rope(" " * 30_000)])
        parts.append(part * rng.choice([1, 1, 2, 9]))
    return sum(parts, Rope())[:1_500_000]


@pytest.mark.parametrize("seed", range(3))
def test_repetitive_content_survives_small_windows_and_interruptions(
    source, target, small_requests, monkeypatch, seed
):
    monkeypatch.setattr(compare, "_WINDOW_NODES", 4)
    monkeypatch.setattr(compare, "_NEW_RANGE_BYTES", 20_000)
    monkeypatch.setattr(batching, "BATCH_PIECES", 8)
    monkeypatch.setattr(sender, "RECIPE_BYTES", [0, 5000, 500_000][seed % 3])
    rng, rope = random.Random(seed), Rope(prose(100_000))

    def cut(call, _):
        if call == "receive" and rng.random() < 0.3:
            raise UnavailableError("the line is down")

    for _ in range(15):
        doc, rope = rng.choice("ab"), collage(rng, rope)
        source.put(doc, rope)
        while doc not in target.docs() or target.checkout(doc) != source.checkout(doc):
            with suppress(UnavailableError):
                sync("push", source, target, after=cut)
        assert target.checkout(doc).read() == rope.read()
    assert target.verify().problems == []


def interrupt(source, target, after_bytes):
    def stop(done, _):
        if done > after_bytes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        source.push(target, progress=stop)


def test_one_huge_snapshot_resumes_on_every_backend(source, db):
    source.put("big", noise(10 << 20))
    interrupt(source, db, 4 << 20)
    db.gc()
    assert db.docs() == []
    assert source.push(db).sent_bytes <= 6 << 20
    assert contents(db) == contents(source)


def test_what_an_abandoned_sync_left_is_collected(source, target, small_requests, monkeypatch):
    size = fill(source)
    monkeypatch.setattr(pins, "LEASE_US", 0)
    interrupt(source, target, 3_000_000)
    assert target.gc().freed_bytes > 1_000_000
    assert target.verify().nodes == 0
    monkeypatch.undo()
    assert source.push(target).sent_bytes == size
    assert contents(target) == contents(source)


def test_gc_on_both_sides_between_any_two_calls(source, target, direction, small_requests):
    fill(source)
    expected = contents(source)
    for db in (source, target):
        db.set_retention(undo_window=timedelta(0))

    def collect(call, _):
        if call in ("recipes", "receive") and source.docs("a"):
            source.set_retention("a", keep_last=1)
        source.gc()
        target.gc()

    sync(direction, source, target, before=collect)
    assert contents(target) == expected
    assert target.verify().problems == []
    source.gc()
    assert len(list(source.checkout("a").log())) == 1


def test_syncs_race_each_other_and_gc_on_every_backend(source, db, small_requests):
    fill(source)
    db.put("garbage", source.checkout("b").read())
    db.delete("garbage", purge=True)
    db.set_retention(undo_window=timedelta(0))
    with ThreadPoolExecutor() as pool:
        pushes = [pool.submit(source.push, db) for _ in range(2)]
        for _ in range(20):
            if not all(push.done() for push in pushes):
                db.gc()
    assert [push.result().refused for push in pushes] == [[], []]
    db.gc()
    assert contents(db) == contents(source)
    assert db.verify().problems == []


def test_a_purge_on_either_side_during_the_sync(source, target):
    target.put("donor", data := noise(200_000))
    source.put("copy", data)
    source.put("doomed", noise(900_000, 1))

    def purge(call, _):
        if call == "receive" and target.docs("donor"):
            target.delete("donor", purge=True)
            source.delete("doomed", purge=True)
            target.gc()

    sync("push", source, target, before=purge)
    assert contents(target) == contents(source) != {}


def test_damage_on_the_way_is_refused_and_the_retry_is_clean(source, target, small_requests):
    source.put("big", noise(3_000_000))

    def flip(call, arguments):
        if call == "receive" and not arguments[0][0].start_bytes:
            part = arguments[0][0]
            return ([part._replace(pieces=[part.pieces[0][::-1], *part.pieces[1:]])],)
        return None

    with pytest.raises(InvalidInputError, match="canonical tree"):
        sync("push", source, target, before=flip)
    assert target.docs() == []
    source.push(target)
    assert contents(target) == contents(source)


def test_a_source_that_alters_its_history_is_refused(source, target):
    for text in ("one", "two", "three"):
        source.put("doc", text, message="honest")

    def alter(call, result):
        if call == "history":
            first, second, third = result[0]
            return [
                first,
                second._replace(body=second.body.replace(b"honest", b"forged")),
                third,
            ], []
        return None

    with pytest.raises(CorruptionError, match="does not have its id"):
        sync("pull", source, target, after=alter)
    assert target.stats().snapshots == 0


def part_for(parent, content="é new", pieces=None, **changes):
    rope, data = Rope(content), content.encode() if isinstance(content, str) else content
    facts = rope.kind, rope.fingerprint, len(rope), len(data), (parent.id,), now_us() + 1000
    record = Record("", "doc", *facts, Note())._replace(**changes)
    root, body = bytes.fromhex(record.fingerprint), record.body()
    return RecipePart("doc", rope.kind, root, 0, pieces or [data], snapshot_id("doc", body), body)


def with_body(part, body):
    return part._replace(body=body, snapshot=snapshot_id("doc", body))


def copy_of(parent, start, size):
    return Copy(SnapshotName("doc", parent.id), start, size)


BAD_PARTS = {
    "id": lambda p: part_for(p)._replace(snapshot="0" * 64),
    "content": lambda p: part_for(p, pieces=[b"other!"]),
    "fingerprint": lambda p: part_for(p, fingerprint=Rope("é old").fingerprint),
    "the draft of another": lambda p: part_for(p)._replace(fingerprint=bytes(32)),
    "length": lambda p: part_for(p, length=6),
    "size": lambda p: part_for(p, size_bytes=5),
    "a float for a length": lambda p: part_for(p, length=5.0),
    "as old as its parent": lambda p: part_for(p, time_us=p._record.time_us),
    "far future": lambda p: part_for(p, time_us=now_us() + 2 * 86_400_000_000),
    "kind of the document": lambda p: part_for(p, b"bytes", parents=()),
    "kind of the tree": lambda p: part_for(p)._replace(kind="bytes"),
    "short parent": lambda p: part_for(p, parents=("abcd",)),
    "parent twice": lambda p: part_for(p, parents=(p.id, p.id)),
    "author": lambda p: part_for(p, note=Note("a\nb")),
    "long message": lambda p: part_for(p, note=Note(None, "m" * 65_537)),
    "message as bytes": lambda p: part_for(p, note=Note(None, b"m")),
    "meta not JSON": lambda p: part_for(p, note=Note(None, None, "{")),
    "meta not an object": lambda p: part_for(p, note=Note(None, None, "[1]")),
    "meta with NaN": lambda p: part_for(p, note=Note(None, None, '{"a":NaN}')),
    "meta too deep": lambda p: part_for(p, note=Note(None, None, '{"a":' + "[" * 20_000)),
    "meta with a surrogate": lambda p: part_for(p, note=Note(None, None, '{"a":"\\ud800"}')),
    "not a record": lambda p: with_body(part_for(p), pack([1, 2])),
    "a second encoding": lambda p: with_body(part := part_for(p), b"\xdc\0\x09" + part.body[1:]),
    "name": lambda p: part_for(p)._replace(doc="../doc"),
    "not UTF-8": lambda p: part_for(p, pieces=[b"\xc3", b"\xa9 new"]),
    "a copy that splits a character": lambda p: part_for(p, pieces=[copy_of(p, 1, 2)]),
    "a copy past the end": lambda p: part_for(p, pieces=[copy_of(p, 0, 7)]),
    "a copy from before the start": lambda p: part_for(p, pieces=[copy_of(p, -1, 1)]),
    "a copy of itself": lambda p: part_for(p, pieces=[b"ab", Copy(None, 0, 3)]),
}


@pytest.mark.parametrize("fault", BAD_PARTS)
def test_a_bad_part_is_refused_with_all_of_its_request(target, fault):
    parent, peer = target.put("doc", "é old"), peer_of(target._service)
    good = part_for(parent, pieces=[copy_of(parent, 0, 3), b"new"])
    with pytest.raises((InvalidInputError, LimitError)):
        peer.receive([good, BAD_PARTS[fault](parent)])
    assert target.stats().snapshots == 1
    peer.receive([good])
    assert target.checkout("doc", good.snapshot).read() == "é new"


def parent_and_child(db, lead_us, content="parent", **changes):
    """Parts for a snapshot after the head, and for its child, which is so much later."""
    head, time_us = db.put("doc", "root"), now_us() + 1000
    parent = part_for(head, content, time_us=time_us, **changes)
    return parent, part_for(head, "child", parents=(parent.snapshot,), time_us=time_us + lead_us)


def give_branch(peer, part):
    peer.hold(b"", ["doc"], False)
    assert peer.move(b"", [Head("doc", "new", "text", False, part.snapshot)], []) == [None]
    peer.hold(b"", [], False)


def orphan_keys(db):
    return db._service.backend.read(lambda reader: reader.values(Space.ORPHANS, b"", 10))


@pytest.mark.parametrize("lead_us", [0, -1])
def test_a_parent_that_follows_its_child_must_be_older_on_every_backend(db, lead_us):
    peer, (parent, child) = peer_of(db._service), parent_and_child(db, lead_us)
    with pytest.raises(InvalidInputError, match="not later than its parent"):
        peer.receive([child, parent])
    peer.receive([child])
    give_branch(peer, child)
    db.gc()
    with pytest.raises(InvalidInputError, match="not later than its parent"):
        peer.receive([parent])
    assert [snapshot.read() for snapshot in db.branch("doc", "new").log()] == ["child"]


def test_a_parent_that_follows_its_child_must_be_of_its_kind(target):
    peer = peer_of(target._service)
    parent, child = parent_and_child(target, 1, b"bytes", parents=())
    peer.receive([child])
    target.delete("doc")
    with pytest.raises(InvalidInputError, match="its parent is bytes"):
        peer.receive([parent])


def test_a_commit_whose_id_was_foreseen_must_be_older_than_its_child(target):
    """After a head from the future, the time of the next commit is known."""
    peer, root = peer_of(target._service), target.put("doc", "root")
    ahead = part_for(root, "ahead", time_us=(time_us := now_us() + 3_600_000_000))
    foreseen = part_for(root, "next", parents=(ahead.snapshot,), time_us=time_us + 1)
    peer.receive([ahead, part_for(root, "child", parents=(foreseen.snapshot,))])
    give_branch(peer, ahead)
    with pytest.raises(InvalidInputError, match="not later than its parent"):
        target.branch("doc", "new").write("next")


def test_an_older_parent_may_follow_its_child(target):
    peer, (parent, child) = peer_of(target._service), parent_and_child(target, 1)
    peer.receive([child])
    give_branch(peer, child)
    peer.receive([parent])
    assert [s.read() for s in target.branch("doc", "new").log()] == ["child", "parent", "root"]
    assert orphan_keys(target) == []


@pytest.mark.parametrize("purge", [False, True])
def test_gc_forgets_an_orphan_that_has_gone(target, purge):
    peer_of(target._service).receive([parent_and_child(target, 1)[1]])
    assert len(orphan_keys(target)) == 1
    if purge:
        target.delete("doc", purge=True)
    target.gc()
    assert orphan_keys(target) == []


def test_a_stored_subtree_can_not_pose_as_a_root(target):
    """A node with one child is in many trees, but is the canonical tree of nothing."""
    peer = peer_of(target._service)
    for seed in range(400):
        head = target.put("doc", text := prose(12_000 + 97 * seed, seed))
        root = peer.roots([origin := SnapshotName("doc", head.id)])[0]
        joined, sizes = peer.outline(origin, root.level, [0])[0]
        start = head.size_bytes - sizes[-1]
        if root.level == 2 and Rope(text[start:]).fingerprint != joined[-32:].hex():
            break
    part = part_for(
        head, text[start:], [Copy(origin, start, sizes[-1])], fingerprint=joined[-32:].hex()
    )
    assert root.level == 2
    with pytest.raises(InvalidInputError, match="canonical tree"):
        peer.receive([part])


@pytest.mark.parametrize(
    ("level", "offset"), [(0, 0), (9, 0), (1, 1), (1, -1), (1, 2**63), (2**63, 0)]
)
def test_an_outline_of_no_node_is_refused(target, level, offset):
    origin = SnapshotName("doc", target.put("doc", noise(200_000)).id)
    with pytest.raises(InvalidInputError):
        peer_of(target._service).outline(origin, level, [offset])


def test_a_ref_moves_only_to_what_has_arrived(target):
    target.put("doc", "x")
    with pytest.raises(NotFoundError):
        peer_of(target._service).move(b"", [Head("doc", "new", "text", False, "0" * 64)], [])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "no version"),
        (b"\x02" + wire.encode([[]])[1:], "version 2"),
        (wire.encode([[]])[:-2], "malformed"),
        (b"\x01garbage", "malformed"),
        (wire.encode([[["doc"]]]), "malformed"),
        (wire.encode([[[[]] * 9000] * 100]), "malformed"),
        (wire.encode([bytes(17 << 20)]), "sync_message_bytes"),
    ],
    ids=range(7),
)
def test_a_bad_message_is_refused(target, message, cause):
    with pytest.raises((InvalidInputError, LimitError), match=cause):
        wire.answer(peer_of(target._service), "has", message)
