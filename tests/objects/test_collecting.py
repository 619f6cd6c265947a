"""gc, compact and verify, in the bucket."""

import io
import re

import pytest

import hropedb
from hropedb import CorruptionError
from hropedb.storage.postgres.objects.link import Setting
from tests.objects.conftest import MB, bytes_in_tables, noise, objects, read_afresh, sql


def stop_keeping(url):
    """As if the days for which unused objects are kept had passed."""
    where = "WHERE space = 0 AND key = 'objects'"
    row = Setting.decode(sql(url, f"SELECT value FROM hropedb_value {where}"))._replace(keep_us=0)
    sql(url, f"UPDATE hropedb_value SET value = decode('{row.encode().hex()}', 'hex') {where}")


def test_an_unused_object_is_kept_for_a_while(db, url, bucket):
    db.create("kept", content := noise(2 * MB))
    kept = objects(bucket)
    db.create("dropped", noise(2 * MB, 1))
    db.delete("dropped", purge=True)
    assert db.gc().freed_bytes >= 2 * MB
    assert len(objects(bucket)) == 2
    stop_keeping(url)
    db.gc()
    assert objects(bucket) == kept
    assert read_afresh(url, "kept") == content


def test_gc_finds_what_a_crash_left_and_touches_nothing_else(db, url, bucket):
    bucket.put(f"packs/{'0' * 32}", b"written, and never named")
    bucket.put("packs/notes.txt", b"not ours")
    db.gc()
    assert len(objects(bucket)) == 2
    stop_keeping(url)
    db.gc()
    assert list(objects(bucket)) == ["packs/notes.txt"]


def test_gc_rewrites_an_object_that_is_mostly_unused(db, url, bucket):
    db.create("whole", content := noise(8 * MB))
    db.create("part", content[: 2 * MB])
    db.delete("whole", purge=True)
    stop_keeping(url)
    db.gc()
    assert sum(objects(bucket).values()) < 2.2 * MB
    assert read_afresh(url, "part") == content[: 2 * MB]


def test_erased_content_leaves_the_bucket(db, url, bucket):
    content, secret = noise(3 * MB), noise(3000, 1)
    db.create("users/17/notes", content[:MB] + secret + content[MB:])
    db.create("public", content)
    assert any(secret[1500:1540] in bucket.get(name) for name in objects(bucket))
    db.erase("users/17")
    db.gc()
    db.compact()
    assert not any(secret[1500:1540] in bucket.get(name) for name in objects(bucket))
    assert read_afresh(url, "public") == content


def test_a_write_whose_object_was_deleted_under_it_loses_nothing(db, url, bucket):
    """Its object is written, compact takes that for a leftover, and only then does it commit."""
    content = noise(2 * MB)

    class Second(io.BytesIO):
        def read(self, size):
            if not self.tell():
                assert objects(bucket)
                with hropedb.connect(url) as other:
                    other.compact()
                assert not objects(bucket)
            return super().read(size)

    with db.transaction() as both:
        both.put("first", io.BytesIO(content))
        both.put("second", Second(b"x"))
    assert bytes_in_tables(url) > len(content)
    assert read_afresh(url, "first") == content


@pytest.mark.parametrize("harm", ["deleted", "altered", "cut short", "swapped"])
def test_a_harmed_object_is_named_and_can_be_mended(db, url, bucket, harm):
    db.create("large", content := noise(2 * MB))
    [name] = objects(bucket)
    old = bucket.get(name)
    if harm == "deleted":
        bucket.delete(name)
    elif harm == "swapped":
        bucket.put(name, noise(len(old), 1))
    else:
        bucket.put(name, old[:MB] + (b"" if harm == "cut short" else b"?" * 9 + old[MB + 9 :]))
    named = f"{bucket.url}/{name} is missing or altered"
    with hropedb.connect(url) as other:
        with pytest.raises(CorruptionError, match=re.escape(named)):
            other.checkout("large").read()
        assert any(named in problem.description for problem in other.verify().problems)
        with pytest.raises(CorruptionError, match="run verify"):
            other.gc()
        other.create("again", content)
        other.gc()
        assert not other.verify().problems
    assert read_afresh(url, "large") == content
