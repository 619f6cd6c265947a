"""How long a call waits for PostgreSQL."""

import uuid

import psycopg
import pytest

import hropedb
from hropedb import UnavailableError
from tests.postgres.test_lifecycle import sql


@pytest.mark.slow
@pytest.mark.parametrize("call", ["read", "search", "connect", "commit"])
def test_a_frozen_backend_fails_the_call_and_the_next_one_works(one, proxy, call):
    one.put("doc", "a")
    list(one.snapshots())
    with hropedb.connect(proxy.url, timeout=1) as db:
        main = db.branch("doc")
        work = {
            "read": db.docs,
            "search": lambda: list(db.snapshots(author="nobody")),
            "connect": lambda: hropedb.connect(proxy.url, timeout=1).close(),
            "commit": lambda: main.append("b", idempotency_key=uuid.uuid4().hex),
        }[call]
        work()
        before = proxy.trips
        work()
        trips = proxy.trips - before
        proxy.freeze_at_trip = proxy.trips + {"read": 1, "search": trips - 3}.get(call, trips)
        with pytest.raises(UnavailableError, match="no answer in 1 s") as failure:
            work()
        assert ("may have landed" in str(failure.value)) == (call == "commit")
        work()


@pytest.mark.slow
def test_long_upkeep_outlasts_both_timeouts(one, url):
    one.put("doc", "x")
    sql(
        url,
        "CREATE FUNCTION slow(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(0.6); RETURN $1; END';"
        "CREATE INDEX ON hropedb_document (slow(number))",
    )
    with hropedb.connect(f"{url}%20-cstatement_timeout%3D500", timeout=0.5) as db:
        db.compact()
        assert db.checkout("doc").read() == "x"


def test_gc_holds_up_no_vacuum(one, url):
    holders = "SELECT backend_xmin, backend_xid FROM pg_stat_activity JOIN pg_locks USING (pid)"
    holders += " WHERE locktype = 'advisory' AND objid = 'hropedb_store'::regclass"
    with one._service.backend.collecting(), psycopg.connect(url) as connection:
        assert connection.execute(holders).fetchall() == [(None, None)]
