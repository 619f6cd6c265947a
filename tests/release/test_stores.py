import gzip
import json

import psycopg
import pytest

import hropedb
from hropedb.storage.postgres.objects.bucket import Bucket
from tests import reference
from tests.backends import bucket, postgres
from tests.release import stores

SAMPLES = sorted(stores.HERE.glob("format-*"))
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda p: p.name)


def unpacked(sample, name):
    return gzip.decompress((sample / f"{name}.gz").read_bytes())


def check_format_2(db, ids):
    assert [(move.snapshot, move.author) for move in db.moves("notes/text", "live")] == [
        (ids["merge"], None),
        (ids["base"], "Zoë"),
    ]
    assert db.protected_labels() == {"live": ["notes/"]}
    assert (db.attrs("runs/1"), db.docs(where=stores.ATTRS)) == (stores.ATTRS, ["runs/1"])


def check(location, ids, sample):
    theirs = stores.TEXT.replace("line 10 ", "LINE 10 ")
    with hropedb.connect(location, create=False) as db:
        assert db.docs() == ["bytes", stores.LONG_NAME, "notes/text", "runs/1", "tokens"]
        assert db.checkout("bytes", ids["bytes"]).read() == stores.BYTES
        assert db.checkout("tokens", ids["tokens"]).read() == stores.TOKENS
        assert db.checkout(stores.LONG_NAME).read() == ""
        assert db.chat("runs/1").messages() == stores.MESSAGES
        main, base = db.branch("notes/text"), db.checkout("notes/text", "v1")
        assert (base.id, base.read(), base.author, base.message) == (
            ids["base"],
            stores.TEXT,
            "Zoë",
            "first",
        )
        assert main.read() == theirs.replace("line 5000 ", "LINE 5000 ")
        assert main.head.parents == (ids["ours"], ids["theirs"])
        assert [s.id for s in main.log()] == [ids[k] for k in ("merge", "ours", "theirs", "base")]
        assert db.checkout("notes/text", as_of=base.time) == base
        assert {snapshot.id for snapshot in db.snapshots()} == set(ids.values())
        assert list(db.snapshots(meta={"step": 1})) == [base]
        assert db.retention() == {"notes/": hropedb.Retention(**stores.RULE)}
        assert db.verify().problems == []

        if sample.name == "format-1":  # its first label and attribute make it format 2
            db.label("notes/text", "live", at="v1", author="Zoë")
            db.label("notes/text", "live")
            db.protect_label("live", prefix="notes/")
            db.set_attrs("runs/1", stores.ATTRS)
        assert db.gc().snapshots == 0
        check_format_2(db, ids)
        assert db.restore("notes/text", "draft").read() == theirs
        assert main.write(stores.TEXT).fingerprint == base.fingerprint


@each_sample
def test_a_folder_opens(sample, tmp_path):
    for name in stores.FILES:
        (tmp_path / name).write_bytes(unpacked(sample, name))
    store = reference.Store(tmp_path)
    assert store.loose_nodes and store.packed_nodes
    check(tmp_path, json.loads((sample / "ids.json").read_text())["folder"], sample)


@each_sample
def test_a_postgresql_store_opens(sample, tmp_path):
    with postgres.empty_store(tmp_path) as url:
        with psycopg.connect(url) as connection:
            connection.execute(unpacked(sample, "postgres.sql"))
        check(url, json.loads((sample / "ids.json").read_text())["postgres"], sample)


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda p: p.name)
def test_a_store_with_a_bucket_opens(sample, tmp_path):
    place = Bucket(bucket.new_prefix(), 60)
    for name, digits in json.loads(unpacked(sample, "objects.json")).items():
        place.put(name, bytes.fromhex(digits))
    with postgres.empty_store(tmp_path) as url:
        with psycopg.connect(url) as connection:
            connection.execute(unpacked(sample, "bucket.sql"))
        bucket.attach(url, place.url, take_over=True)
        check(url, json.loads((sample / "ids.json").read_text())["bucket"], sample)
