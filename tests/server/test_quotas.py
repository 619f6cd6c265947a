"""Caps on an access token's rate, and who may see and set those on bytes."""

import json
from types import SimpleNamespace

import pytest

import hropedb
from hropedb_server.auth import rates, tokens
from tests.server.helpers import cli, client, eventually, make_token, problem, served


def token_command(store, *words):
    return json.loads(cli("--store", store, "token", *words, "--json").stdout)


def limited_token(db, max_rate):
    return tokens.create(db._service.backend, "write", max_rate=max_rate)[1]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_ns=10**12, monotonic_ns=lambda: clock.now_ns)
    monkeypatch.setattr(rates, "time", clock)
    return clock


def test_a_token_gets_its_rate_and_no_more(folder, embedded, url, clock):
    with client(url, limited_token(embedded, 4)) as api, client(url, make_token(folder)) as other:

        def passed():
            return [api.get("/v1/docs").status_code for _ in range(6)].count(200)

        assert passed() == 4
        refused = api.put("/v1/docs/a", content=b"x")
        assert (problem(refused), refused.headers["retry-after"]) == ((429, "limit_exceeded"), "1")
        assert "4 requests a second" in refused.json()["detail"]
        assert other.get("/v1/docs").json()["items"] == []
        assert api.get("/healthz").status_code == 200
        for seconds, expected in [(0.2, 0), (0.3, 2), (3600, 4)]:
            clock.now_ns += int(seconds * 1e9)
            assert passed() == expected


def test_the_sdk_waits_its_turn_or_says_why_not(embedded, url):
    with hropedb.connect(url, token=limited_token(embedded, 2)) as db:
        for word in "abc":
            db.append("doc", word)
    assert embedded.checkout("doc").read() == "abc"
    with hropedb.connect(url, token=limited_token(embedded, 0.001)) as db:
        db.docs()
        with pytest.raises(hropedb.LimitError, match="try again in"):
            db.docs()


@pytest.mark.slow
def test_workers_share_an_allowance_that_can_be_changed_while_they_run(folder):
    made = token_command(folder, "create", "--max-rate", 0.001)
    with served(folder, "--workers", 2) as server:
        statuses = []

        def has_reached_both():
            with client(server.url, made["token"]) as api:
                statuses.append(api.get("/v1/docs").status_code)
            return len({line["pid"] for line in server.lines() if "route" in line}) == 2

        eventually(has_reached_both)
        assert statuses[0] == 200 and set(statuses[1:]) == {429}
        assert token_command(folder, "limit", made["id"], "--max-rate", 50)["max_rate"] == 50
        eventually(lambda: has_reached_both() and statuses[-1] == 200)
    assert token_command(folder, "limit", made["id"], "--clear")["max_rate"] is None


@pytest.mark.parametrize("max_rate", [0, -1, float("nan"), float("inf")])
def test_a_bad_rate_is_refused(embedded, max_rate):
    with pytest.raises(hropedb.InvalidInputError, match="requests a second"):
        limited_token(embedded, max_rate)


def test_a_tenant_sees_its_own_quota_and_can_not_change_it(folder, embedded, url):
    for prefix in ("", "a", "a/b", "a0"):
        embedded.set_quota(prefix, max_bytes=1000)
    with client(url, make_token(folder, "admin", "a")) as api:
        assert list(api.get("/v1/quotas").json()["quotas"]) == ["a", "a/b"]
        for prefix in ("a", "a/b"):
            assert problem(api.put("/v1/quotas", json={"prefix": prefix})) == (403, "access_denied")
        assert problem(api.put("/v1/docs/a/x", content=b"x" * 2000)) == (413, "limit_exceeded")
    with client(url, make_token(folder, "write")) as api:
        assert problem(api.put("/v1/quotas", json={"prefix": "a"})) == (403, "access_denied")
