"""Giving a store a bucket, and keeping every other store out of it."""

import json
from contextlib import closing

import psycopg
import pytest

import hropedb
from hropedb import AlreadyExistsError, InvalidInputError, UnavailableError
from hropedb.storage import open_backend
from hropedb.storage.postgres import bucket_upkeep
from hropedb.storage.postgres.objects.bucket import Bucket
from tests.backends import postgres
from tests.backends.bucket import attach, new_prefix
from tests.objects.conftest import MB, bytes_in_tables, noise, objects, read_afresh, sql
from tests.server.helpers import cli


def test_packs_move_while_the_store_serves_and_the_move_can_be_interrupted(
    plain, bucket, monkeypatch
):
    monkeypatch.setattr(bucket_upkeep, "OBJECT_BYTES", MB)
    content = noise(6 * MB)
    with hropedb.connect(plain) as writer, hropedb.connect(plain) as unaware:
        writer.create("large", content)

        def interrupt(_):
            writer.append("chat", "still here\n")
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            attach(plain, bucket.url, moved=interrupt)
        assert 0 < bytes_in_tables(plain) < len(content)
        assert unaware.checkout("large").read() == content

        done = cli("--store", plain, "init", "--objects", bucket.url + "/", "--json")
        assert 0 < json.loads(done.stdout)["moved_bytes"] < len(content)
        assert bytes_in_tables(plain) < 10_000  # what is loose
        writer.create("later", noise(2 * MB, 1))
        assert bytes_in_tables(plain) < 10_000  # what is loose
        assert not unaware.verify().problems
    assert read_afresh(plain, "large") == content
    assert sql(plain, "SELECT format FROM hropedb_store") == 2  # which release 1 refuses by name


def test_two_stores_cannot_share_a_prefix(db, bucket, tmp_path):
    with postgres.empty_store(tmp_path) as second:
        with pytest.raises(AlreadyExistsError, match="in use by another store"):
            attach(second, bucket.url)
        db.create("large", noise(2 * MB))
        bucket.delete("hropedb-owner")
        with pytest.raises(AlreadyExistsError, match="in use by another store"):
            attach(second, bucket.url)


def test_a_store_inside_the_prefix_of_another_is_left_alone(db, bucket, tmp_path):
    with postgres.empty_store(tmp_path) as inner:
        attach(inner, f"{bucket.url}/packs")
        with hropedb.connect(inner) as other:
            other.create("large", content := noise(2 * MB))
        db.compact()
        assert read_afresh(inner, "large") == content


def copy_tables(source, target):
    """As a dump that is restored: the same rows, in other tables."""
    schemas = [sql(url, "SELECT current_schema()") for url in (source, target)]
    attach(target, new_prefix())
    with psycopg.connect(target, autocommit=True) as connection:
        for (table,) in connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = %s", [schemas[1]]
        ).fetchall():
            connection.execute(f"TRUNCATE {table}")
            connection.execute(f"INSERT INTO {table} SELECT * FROM {schemas[0]}.{table}")
        for name in ("hropedb_number", "hropedb_position"):
            connection.execute(f"SELECT setval('{name}', nextval('{schemas[0]}.{name}'))")


def test_a_restored_copy_reads_but_writes_no_object_until_it_takes_over(db, url, bucket, tmp_path):
    db.create("large", content := noise(2 * MB))
    with postgres.empty_store(tmp_path) as restored:
        copy_tables(url, restored)
        db.delete("large", purge=True)
        db.gc()
        with hropedb.connect(restored) as copy:
            assert copy.checkout("large").read() == content
            for refused in (copy.gc, copy.compact, lambda: copy.create("b", noise(2 * MB, 1))):
                with pytest.raises(UnavailableError, match=r"another copy.*--take-over"):
                    refused()
            attach(restored, bucket.url, take_over=True)
            copy.gc()
        with pytest.raises(UnavailableError, match="another copy"):
            db.compact()
        assert read_afresh(restored, "large") == content


def test_a_physical_clone_falls_behind_at_the_next_gc(db, url):
    where = "WHERE space = 0 AND key = 'objects'"
    older = sql(url, f"SELECT encode(value, 'hex') FROM hropedb_value {where}")
    db.gc()
    sql(url, f"UPDATE hropedb_value SET value = decode('{older}', 'hex') {where}")
    with pytest.raises(UnavailableError, match="another copy"):
        db.gc()


def test_a_store_can_go_on_with_a_copy_of_its_objects(db, url, bucket):
    db.create("large", content := noise(2 * MB))
    elsewhere = Bucket(new_prefix(), 60)
    with pytest.raises(AlreadyExistsError, match=f"are in {bucket.url}"):
        attach(url, elsewhere.url)
    with pytest.raises(InvalidInputError, match="does not hold this store's objects"):
        attach(url, elsewhere.url, take_over=True)
    for name in ["hropedb-owner", *objects(bucket)]:
        elsewhere.put(name, bucket.get(name))
        bucket.delete(name)
    attach(url, elsewhere.url, take_over=True)
    assert read_afresh(url, "large") == content


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--objects", "s3://key:secret@bucket/prefix"], "must be s3://BUCKET/PREFIX"),
        (["--objects", "https://example.com/secret"], "must be s3://BUCKET/PREFIX"),
        (["--objects", "s3://bucket/a/../secret"], "must be s3://BUCKET/PREFIX"),
        (["--objects", "s3://no-such-bucket/a"], "NoSuchBucket"),
        (["--objects", "s3://hropedb/a", "--keep-unused", "5m"], "between an hour and"),
        (["--objects", "s3://hropedb/a", "--take-over"], "no bucket yet"),
        (["--take-over"], "go with --objects"),
    ],
)
def test_a_bad_request_changes_nothing(plain, bucket, words, cause):
    done = cli("--store", plain, "init", *words)
    assert done.returncode
    assert cause in done.stderr
    assert "secret" not in done.stderr
    with closing(open_backend(plain)) as backend:
        assert not backend.has_bucket


def test_a_folder_takes_no_bucket(folder):
    assert "only a store in PostgreSQL" in cli("--store", folder, "init", "--objects", "x").stderr
    assert not folder.exists()
    assert cli("--store", folder, "init").returncode == 0
    assert hropedb.connect(folder, create=False).stats().documents == 0
