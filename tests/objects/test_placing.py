"""What goes to the bucket, and how it comes back."""

import io
import multiprocessing
import random

import pytest

import hropedb
from tests.backends import bucket as buckets
from tests.faults.support import shrink_steps
from tests.objects.conftest import MB, bytes_in_tables, noise, objects, read_afresh, sql


def test_a_large_write_goes_straight_there_in_few_objects(db, url, bucket):
    content = noise(40 * MB)
    db.create("large", io.BytesIO(content))
    assert bytes_in_tables(url) < MB // 8
    assert len(objects(bucket)) == 4
    assert sql(url, "SELECT pg_total_relation_size('hropedb_object_pack')") < 0.06 * len(content)
    assert db.stats().disk_bytes > len(content)
    with hropedb.connect(url) as other:
        assert other.checkout("large").read() == content
        assert other.checkout("large").read(17 * MB, 17 * MB + 9) == content[17 * MB :][:9]
    db.create("again", content[:20_000] + b"!" + content[20_000:])
    assert len(objects(bucket)) == 4


def test_a_stream_takes_few_requests(db, url, relay):
    db.create("large", content := noise(24 * MB))
    relay.requests.clear()
    with hropedb.connect(url) as other:
        assert b"".join(other.checkout("large").stream()) == content
    assert len(relay.requests) < 24 * MB // (128 << 10) // 3


def test_a_push_goes_straight_there(url, embedded):
    embedded.create("large", content := noise(9 * MB))
    embedded.push(url)
    assert bytes_in_tables(url) < MB
    assert read_afresh(url, "large") == content


def test_small_commits_send_nothing_to_it(db, url, relay):
    with hropedb.connect(url) as other:
        other.create("large", content := noise(2 * MB))
        relay.requests.clear()
        other.create("part", content[:200_000])  # whose nodes are all in the bucket
        for number in range(20):
            other.append("chat", f"line {number}\n")
        assert "PUT" not in relay.requests
    assert bytes_in_tables(url) > 200_000
    db._service.packer.pack_all()
    assert bytes_in_tables(url) < 20_000  # the repeats are gone
    assert read_afresh(url, "part") == content[:200_000]


def test_gc_moves_what_small_commits_have_gathered(db, url, bucket):
    for number in range(60):
        db.append("log", noise(30_000, number))
    assert not objects(bucket)
    db.gc()
    assert bytes_in_tables(url) == 0
    assert len(objects(bucket)) == 1
    assert read_afresh(url, "log") == b"".join(noise(30_000, number) for number in range(60))


def test_a_child_of_fork_uses_the_bucket(db, url):
    db.create("parent", noise(2 * MB))
    child = multiprocessing.get_context("fork").Process(
        target=db.create, args=("child", noise(2 * MB, 1))
    )
    child.start()
    child.join(90)
    assert child.exitcode == 0
    assert read_afresh(url, "child") == noise(2 * MB, 1)


def test_a_backup_needs_no_bucket(db, tmp_path):
    db.create("large", content := noise(3 * MB))
    db.backup(tmp_path / "copy")
    assert read_afresh(tmp_path / "copy", "large") == content


@pytest.mark.parametrize("seed", range(2))
def test_random_work_agrees_with_plain_bytes(tmp_path, monkeypatch, seed):
    shrink_steps(monkeypatch.setattr)
    dice, model = random.Random(seed), {}
    with buckets.empty_store(tmp_path) as url, hropedb.connect(url) as db:
        for step in range(70):
            doc, action = dice.choice("abcd"), dice.random()
            old = model.get(doc, b"")
            if action < 0.15:
                db.gc()
            elif action < 0.2:
                db.compact()
            elif action < 0.3 and doc in model:
                db.delete(doc, purge=True)
                del model[doc]
            else:
                borrowed = dice.choice([b"", *model.values()])[: dice.randrange(40_000)]
                cut = dice.randrange(len(old) + 1)
                model[doc] = old[:cut] + noise(dice.choice([9, 30_000]), step) + borrowed
                db.put(doc, model[doc])
            if step % 10 == 9:
                with hropedb.connect(url) as other:
                    assert {name: other.checkout(name).read() for name in other.docs()} == model
        assert not db.verify().problems
