import random
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import hropedb
from hropedb.integrations.langgraph import HropeSaver
from hropedb_server.auth import tokens
from tests.backends.http import serving
from tests.integrations.counting import counted


def at(thread="t", namespace="", checkpoint=None):
    place = {"thread_id": thread, "checkpoint_ns": namespace}
    return {"configurable": place | ({"checkpoint_id": checkpoint} if checkpoint else {})}


def put(saver, config, number, value=None, **metadata):
    versions = {"value": number}
    checkpoint = empty_checkpoint() | {"id": f"{number:06}", "ts": "", "channel_versions": versions}
    return saver.put(config, checkpoint | {"channel_values": {"value": value}}, metadata, versions)


def ids(found):
    return [int(item.checkpoint["id"]) for item in found]


@pytest.mark.parametrize("seed", range(2))
def test_calls_in_any_order_agree_with_the_saver_in_memory(embedded, seed):
    """Two savers take turns, so each often finds that the other has moved the head."""
    rng, savers, oracle = random.Random(seed), [HropeSaver(embedded) for _ in "ab"], InMemorySaver()
    for _ in range(150):
        number, namespace = rng.randrange(1, 25), rng.choice(["", "child"])
        value = bytes(rng.choices(b"\n\xc1\x00\x01a", k=rng.randrange(20)))
        pair, config = (rng.choice(savers), oracle), at("t", namespace, f"{number:06}")
        is_checkpoint, task = rng.random() < 0.4, rng.choice("xyz")
        writes = [(channel, value) for channel in rng.sample(["a", "b", "__error__"], 2)]
        for saver in pair:
            if is_checkpoint:
                put(saver, at("t", namespace, "parent"), number, value, odd=number % 2)
            else:
                saver.put_writes(config, writes, task, f"path{-ord(task)}")
        query = rng.choice([{}, {"before": config}, {"filter": {"odd": 1}}]) | {"limit": 3}
        ours, theirs = (
            (
                saver.get_tuple(config),
                saver.get_tuple(at("t", namespace)),
                list(saver.list(at("t", namespace), **query)),
            )
            for saver in pair
        )
        assert ours == theirs


def test_any_thread_id_and_namespace(db):
    names = ["", "%", "%25", ".", "..", "%2E", "a", "a/b", "a%2Fb", "/", "\0\n", "\ud800", "é😀"]
    names += ["checkpoints", "x" * 3000, "x" * 3001, "😀" * 61, "/" * 81]
    saver = HropeSaver(db)
    places = [(name, other) for name in names for other in {name, ""}]
    for number, place in enumerate(places):
        put(saver, at(*place), number)
    listed = [found.config for found in saver.list(None)][::-1]
    assert listed == [at(*place, f"{number:06}") for number, place in enumerate(places)]
    saver.delete_thread("a")
    assert len(list(saver.list(None))) == len(places) - 2
    for thread in (7, UUID(int=7), None):
        assert saver.get_tuple(put(saver, at(thread), 1)).config == at(thread, "", "000001")
        assert ids(saver.list(at(str(thread)))) == [1]


def test_work_does_not_grow_with_the_history(embedded):
    db, counts = counted(embedded)
    saver, costs = HropeSaver(db), []
    for number in range(1, 201):
        counts.clear()
        saver.put_writes(put(saver, at(), number, "v" * 1000), [("value", 1)], "task")
        assert counts["calls"] == counts["commit"] == 2 or number == 1
        if number in (100, 200):
            counts.clear()
            assert ids([HropeSaver(db).get_tuple(at())]) == [number]
            costs.append(dict(counts))
    assert costs[0]["calls"] == costs[1]["calls"] < 10
    assert costs[1]["bytes"] < 1500
    counts.clear()
    assert ids([saver.get_tuple(at(checkpoint="000007"))]) == [7]
    assert counts["calls"] < 30
    assert counts["bytes"] < 2000


def test_a_listing_loads_what_it_yields_and_reads_again_only_what_changed(embedded):
    db, counts = counted(embedded)
    saver, other = HropeSaver(db), HropeSaver(embedded)
    for number in range(1, 61):
        put(other, at(str(number % 30)), number, "v" * 100)
    assert ids(saver.list(None, limit=3)) == [60, 59, 58]
    assert counts["read"] == 30 + 3
    put(other, at("7"), 61)
    other.delete_thread("0")
    counts.clear()
    assert ids(saver.list(None, limit=3)) == [61, 59, 58]
    assert (counts["heads"], counts["read"], counts["calls"]) == (1, 1 + 3, 5)


def test_content_is_shared_across_steps_and_threads(embedded):
    saver, prompt = HropeSaver(embedded), random.Random(0).randbytes(300_000)
    for thread in "abcd":
        for step in range(5):
            put(saver, at(thread), step, [prompt, thread * step])
    assert embedded.stats().unique_bytes < 1.5 * len(prompt)


def test_concurrent_savers_lose_nothing(db):
    def work(task):
        saver = HropeSaver(db)
        for step in range(4):
            put(saver, at(), 10 * step + task + 1)
            saver.put_writes(at(checkpoint="000001"), [("value", step)], f"{task}.{step}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    found = list(HropeSaver(db).list(at()))
    assert ids(found) == [10 * s + t + 1 for s in (3, 2, 1, 0) for t in (3, 2, 1, 0)]
    assert len(found[-1].pending_writes) == 16


def test_retention_loses_no_checkpoint_even_during_a_listing(embedded):
    saver = HropeSaver(embedded)
    for number in range(1, 6):
        put(saver, at(), number)
    listing = saver.list(at())
    first = next(listing)
    put(saver, at(), 6)
    embedded.set_retention("langgraph/", keep_last=1)
    assert embedded.gc().snapshots == 5
    assert ids([first, *listing]) == [5, 4, 3, 2, 1]


def test_what_is_dropped_is_freed_and_early_writes_are_not_dropped(db):
    saver, rng = HropeSaver(db), random.Random(0)
    for number in range(1, 7):
        put(saver, at(), number, rng.randbytes(50_000), run_id=f"run{number % 3}")
    saver.put_writes(at(checkpoint="000007"), [("value", "early")], "task")
    saver.delete_for_runs(["run2"])
    assert ids(saver.list(at())) == [6, 4, 3, 1]
    saver.prune(["t"])
    db.gc()
    assert db.stats().unique_bytes < 52_000
    assert saver.get_tuple(put(saver, at(), 7)).pending_writes == [("task", "value", "early")]


def test_a_token_that_may_only_write_under_the_prefix_can_do_everything(embedded, folder):
    _, secret = tokens.create(embedded._service.backend, "write", "langgraph")
    with serving(folder) as url, HropeSaver(url, token=secret) as saver:
        for number in (1, 2):
            put(saver, at(), number)
        saver.prune(["t"])
        saver.copy_thread("t", "copy")
        saver.delete_thread("t")
        assert [found.config for found in saver.list(None)] == [at("copy", "", "000002")]


def test_mistakes_are_named(embedded):
    saver = HropeSaver(embedded)
    put(saver, at("a"), 1)
    put(saver, at("b"), 2)
    with pytest.raises(hropedb.AlreadyExistsError, match="'b'"):
        saver.copy_thread("a", "b")
    with pytest.raises(hropedb.InvalidInputError, match="list of ids"):
        saver.prune("ab", strategy="delete")
    with pytest.raises(hropedb.InvalidInputError, match="strategy"):
        saver.prune(["a"], strategy="latest")
    assert ids(saver.list(None)) == [2, 1]


def test_prefixes_are_apart_and_the_serializer_sees_every_value(embedded):
    class Reversing:
        def encrypt(self, plain):
            return "reversed", plain[::-1]

        def decrypt(self, name, hidden):
            return hidden[::-1]

    saver = HropeSaver(embedded, prefix="tenant/a", serde=EncryptedSerializer(Reversing()))
    saver.put_writes(put(saver, at(), 1, "secret", note="secret"), [("value", "secret")], "task")
    assert saver.get_tuple(at()).checkpoint["channel_values"] == {"value": "secret"}
    (head,) = embedded.heads()
    assert b"secret" not in head.read()
    assert list(HropeSaver(embedded, prefix="tenant").list(None)) == []
