"""Which store a location means."""

import uuid
from pathlib import Path

import pytest

import hropedb
from hropedb import InvalidInputError, NotFoundError
from tests.backends.postgres import empty_store, shared_url
from tests.postgres.test_lifecycle import sql


def schema_of(url):
    return url.rpartition("%3D")[2]


def test_a_store_is_in_the_first_schema_of_the_path_whatever_the_others_hold(one, url, tmp_path):
    one.put("theirs", "")
    list(one.snapshots())
    with empty_store(tmp_path) as first:
        both = f"{first},{schema_of(url)}"
        with pytest.raises(NotFoundError):
            hropedb.connect(both, create=False)
        with hropedb.connect(both) as db:
            db.put("ours", "")
            assert db.docs() == [snapshot.doc for snapshot in db.snapshots()] == ["ours"]
    assert one.docs() == [snapshot.doc for snapshot in one.snapshots()] == ["theirs"]


def test_a_first_schema_that_is_missing_is_not_passed_over(one, url, monkeypatch):
    with pytest.raises(InvalidInputError, match="lacks the schema 'tema1'"):
        hropedb.connect(url.replace("%3D", "%3DTema1,"))
    monkeypatch.setenv("PGOPTIONS", f"-c jit=off -c search_path=tema1,\\ {schema_of(url)}")
    with pytest.raises(InvalidInputError, match="lacks the schema 'tema1'"):
        hropedb.connect(shared_url())


def test_a_schema_may_need_quotes(url):
    name = f"Team {uuid.uuid4().hex}"
    sql(url, f'CREATE SCHEMA "{name}"')
    try:
        quoted = "%22" + name.replace(" ", "%5C%20") + "%22"
        with hropedb.connect(url.replace(schema_of(url), quoted)) as db:
            db.put("doc", "x")
            db.compact()
            assert next(db.snapshots()).read() == "x"
    finally:
        sql(url, f'DROP SCHEMA "{name}" CASCADE')


def test_a_roles_path_with_a_store_further_on_is_ambiguous(one, url, tmp_path):
    role = f"role_{uuid.uuid4().hex}"
    with empty_store(tmp_path) as first:
        path = f"{schema_of(first)}, {schema_of(url)}"
        sql(url, f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'x'")
        try:
            sql(url, f"ALTER ROLE {role} SET search_path = {path}")
            with pytest.raises(InvalidInputError, match=f"Name the one.*{schema_of(url)}"):
                hropedb.connect(f"postgresql://{role}:x@{shared_url().rpartition('@')[2]}")
        finally:
            sql(url, f"DROP ROLE {role}")


@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "postgresql+asyncpg", "postgres"])
def test_the_urls_of_other_libraries_are_taken(one, url, scheme):
    one.put("doc", "")
    with hropedb.connect(f"{scheme}://{url.partition('://')[2]}") as db:
        assert db.docs() == ["doc"]


def test_an_unknown_option_is_named(url):
    with pytest.raises(InvalidInputError, match="the option 'currentSchema'"):
        hropedb.connect(f"{url}&currentSchema=team1")


@pytest.mark.parametrize(
    "location",
    [
        "host=127.0.0.1 dbname=none password=hunter2",
        "host=/nowhere password=hunter2",
        "user=app password = 'hunter2'",
        "sslmode=require password=hunter2",
        "Server=127.0.0.1;Password=hunter2",
        "jdbc:postgresql://127.0.0.1/none?password=hunter2",
        "'postgresql://app:hunter2@127.0.0.1/none'",
        " postgresql://app:hunter2@127.0.0.1/none",
        Path("postgresql://app:hunter2@127.0.0.1/none"),
    ],
)
def test_an_address_never_becomes_a_folder(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="postgresql") as failure:
        hropedb.connect(location)
    assert "hunter2" not in str(failure.value)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_may_have_an_equals_sign_and_an_existing_store_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for location in ("user=42/store", "./host=a dbname=b", "host=a dbname=b"):
        with hropedb.connect(location) as db:
            db.append("doc", "x")
    with hropedb.connect(tmp_path / "host=a dbname=b") as db:
        assert db.checkout("doc").read() == "xx"


def test_a_session_that_may_only_read_gets_stats(one, url):
    one.put("doc", "text")
    with hropedb.connect(f"{url}%20-cdefault_transaction_read_only%3Don") as db:
        assert db.stats().unique_bytes == 4
