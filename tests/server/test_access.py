"""Tokens: no route, listing or reference gets around one."""

import json
import time
from datetime import timedelta

import pytest

import hropedb
from hropedb.errors import AccessError, NotFoundError
from hropedb.protocol.service import Query
from hropedb.sync.wire import encode
from hropedb_server import run
from hropedb_server.auth.authenticator import FRESH_SECONDS
from hropedb_server.settings import Settings
from tests.backends.http import serving
from tests.server.helpers import cli, client, events, make_token, problem, revoke_token

SECRET, MINE, THEIRS = '{"role":"user","content":"the password"}\n', "team1/a", "team10/a"
PUBLIC = {"/healthz"}
RELAYED = ("/v1/models", "/v1/completions", "/v1/embeddings", "/v1/messages", "/v1/responses")
NO_CONTENT = {"/v1/plans"}
"""These take nothing from the store."""


def attempts(doc):
    """For each route with no {doc}, the ways in which a request can name one."""
    place, own = {"doc": doc}, {"doc": MINE}
    span, by_prefix = {"span": place}, [{"params": {"prefix": doc}}]
    pairs = [{"json": {"a": place, "b": own}}, {"json": {"a": own, "b": place}}]
    operations = [
        {"op": "append", **place, "content": ""},
        {"op": "check", **place, "branch": "none"},
        {"op": "write", **own, "content": span},
        {"op": "append", **own, "content": span},
        {"op": "edit", **own, "edits": [[0, 0, ""], [0, 0, span]]},
        {"op": "replace", **own, "old": "x", "new": span},
        {"op": "merge", **own, "source": "main", "resolved": span},
        {"op": "commit_tree", **place, "files": {}},
        {"op": "commit_tree", **own, "archive": span},
    ]
    chat = {"messages": [{"role": "user", "content": "?"}], "hropedb": {"documents": [place]}}
    listings = (
        "docs",
        "listing",
        "heads",
        "changes",
        "feed",
        "stats",
        "traffic",
        "traffic/explain",
    )
    return {
        **{f"GET /v1/{listing}": by_prefix for listing in listings},
        "GET /v1/grep": [{"params": {"prefix": doc, "pattern": "p"}}],
        "GET /v1/snapshots": [*by_prefix, {"params": place}],
        "POST /v1/searches": [{"json": {"prefix": doc}}, {"json": place}],
        "POST /v1/lcp": pairs,
        "POST /v1/diff": pairs,
        "POST /v1/tree-diff": pairs,
        "POST /v1/unified-diff": pairs,
        "POST /v1/match": [{"json": {"like": place}}, {"json": {"content": "", "prefix": doc}}],
        "POST /v1/prefix-tree": [{"json": {"heads": [own, place]}}],
        "POST /v1/batch": [{"json": {"operations": [op]}} for op in operations],
        "POST /v1/erase": [{"json": {"prefix": doc}}],
        "PUT /v1/protected-labels": [{"json": {"name": "live", "prefix": doc}}],
        "PUT /v1/quotas": [{"json": {"prefix": doc, "max_bytes": 1}}],
        "PUT /v1/retention": [{"json": {"prefix": doc, "keep_last": 1}}],
        "POST /v1/chat/completions": [{"json": chat}],
        "POST /v1/sync": [{"params": {"call": "find"}, "content": encode([[(doc, "main")]])}],
        "POST /v1/branch-exports": [{"json": {"docs": [doc]}}, {"json": {"prefix": doc}}],
        "POST /v1/exports": [{"json": {"requests": [{"id": "r", "chunks": [doc]}]}}],
    }


WHOLE_STORE = {"POST /v1/verify", "POST /v1/gc", "POST /v1/compact", "GET /metrics"}
NARROWED = {
    "GET /v1/retention",
    "GET /v1/quotas",
    "GET /v1/protected-labels",
    "GET /v1/traffic/exchange",
}
"""They name no document. The tests of listings and of recording show what they give."""


@pytest.fixture
def tenants(embedded):
    for doc in ("team", "team1", "team1-x", MINE, "team1/b", "team10", THEIRS):
        embedded.put(doc, f"{doc}\n" if doc in ("team1", MINE, "team1/b") else SECRET)
    return embedded


@pytest.fixture
def team1(url, folder, tenants):
    with hropedb.connect(url, token=make_token(folder, "admin", "team1")) as db:
        yield db


@pytest.fixture
def walk(folder, tenants, tmp_path):
    """A server with a gateway, whose engine is just another server, and its schema's routes."""
    make_token(folder)
    with serving(tmp_path / "engine") as engine, serving(folder, engines=(engine,)) as url:
        with client(url) as api:
            paths = api.get("/openapi.json").json()["paths"]
        yield url, [(m.upper(), path, paths[path][m]) for path in paths for m in paths[path]]


def test_every_route_refuses_a_missing_or_wrong_token(walk, folder):
    url, routes = walk
    revoke_token(folder, revoked := make_token(folder))
    assert len(routes) > 40
    for token in (None, "hrope_wrong", revoked):
        with client(url, token) as api:
            for method, path, described in routes:
                response = api.request(method, path.replace("{doc}", MINE))
                assert (described["security"] == []) == (path in PUBLIC)
                assert response.status_code == (200 if path in PUBLIC else 401), path
                assert path in PUBLIC or response.headers["www-authenticate"] == "Bearer"


def test_every_route_to_content_refuses_another_prefix(walk, folder, tenants):
    url, routes = walk
    before = list(tenants.changes())
    with client(url, make_token(folder, "admin", "team1")) as api:
        for method, path, _ in routes:
            route = f"{method} {path}"
            is_relayed = path.startswith(RELAYED) and "{doc}" not in path
            if path in PUBLIC | NO_CONTENT or is_relayed or route in NARROWED:
                continue
            ways = [{}] if "{doc}" in path or route in WHOLE_STORE else attempts(THEIRS)[route]
            for way in ways:
                response = api.request(method, path.replace("{doc}", THEIRS), **way)
                assert response.status_code == 403, (route, way, response.text)
                assert "password" not in response.text
    assert list(tenants.changes()) == before and tenants.retention() == {}


def test_every_route_holds_to_its_rights(walk, folder, tenants):
    url, routes = walk
    before, refused = list(tenants.changes()), 0
    for rights, above in (("read", ("write", "admin")), ("write", ("admin",))):
        with client(url, make_token(folder, rights)) as api:
            for method, path, described in routes:
                if any(f"Needs {right} rights" in described["description"] for right in above):
                    response = api.request(method, path.replace("{doc}", MINE))
                    assert problem(response) == (403, "access_denied"), path
                    refused += 1
            assert problem(api.delete(f"/v1/docs/{MINE}?purge=true"))[0] == 403
    with hropedb.connect(url, token=make_token(folder, "read")) as reader:
        with reader.transaction() as tx:
            assert tx.branch(MINE).read() == f"{MINE}\n"
        with pytest.raises(AccessError, match="write rights"):
            reader.put(MINE, "x" * 300_000)
    assert refused > 20 and list(tenants.changes()) == before


def test_listings_stop_at_the_prefix(team1, tenants):
    own = ["team1", MINE, "team1/b"]
    for prefix in ("", "t", "team1"):
        assert team1.docs(prefix) == [s.doc for s in team1.heads(prefix)] == own
        assert [move.doc for move in team1.changes(prefix=prefix)] == own
        assert [s.doc for s in team1.snapshots(prefix=prefix)] == own[::-1]
        assert team1.stats(prefix).logical_bytes == sum(len(doc) + 1 for doc in own)
        assert team1.match(SECRET, prefix=prefix).length == 0
    assert team1.stats().disk_bytes is None and team1.docs("team1/") == own[1:]
    assert [team1.docs(after=after, limit=1) for after in ("", *own)] == [[d] for d in own] + [[]]
    assert [team1.match(f"{doc}\n!").doc for doc in own] == own

    cursor, found = None, []
    while cursor is not None or not found:
        page = team1._service.search(Query(), cursor, 1)
        cursor, found = page.cursor, [*found, *(record.doc for record in page.items)]
    assert found == own[::-1]

    for prefix in ("", "team10", "team1/"):
        tenants.set_retention(prefix, max_age=timedelta(1))
    assert list(team1.retention()) == ["", "team1/"]
    with pytest.raises(AccessError, match="use 'team1/'"):
        team1.set_retention("team1", keep_last=1)


def test_an_id_or_a_name_tells_nothing_of_another_prefix(team1, tenants):
    theirs, main = tenants.checkout(THEIRS), team1.branch(MINE)
    for use in (
        lambda: team1.checkout(MINE, theirs.id),
        lambda: team1.checkout(MINE, theirs.fingerprint),
        lambda: main.append(hropedb.Span(MINE, theirs.id)),
        lambda: main.reset(theirs.id),
        lambda: main.fork("f", theirs.id),
        lambda: main.merge(theirs.id),
    ):
        with pytest.raises(NotFoundError):
            use()
    assert team1._service.log(main._at(), theirs.id, 10).items == []
    for there_or_not in (THEIRS, "team10/none", "team1-x", "team"):
        with pytest.raises(AccessError):
            team1.checkout(there_or_not)
    with pytest.raises(AccessError), team1.transaction() as tx:
        tx.put(MINE, "x" * 300_000)
        tx.put(THEIRS, "y" * 300_000)
    assert main.read() == f"{MINE}\n"


def test_idempotency_keys_are_each_caller_s_own(url, folder, embedded):
    for token in (make_token(folder), make_token(folder)):
        with hropedb.connect(url, token=token) as db:
            for _ in range(2):
                db.append("a", "x", idempotency_key="same")
    assert embedded.checkout("a").read() == "xx"


def test_the_feed_is_scoped_and_ends_with_its_token(url, folder, tenants):
    token = make_token(folder, "read", "team1")
    with client(url, token) as api, api.stream("GET", "/v1/feed?after=0") as response:
        feed = (event for event in events(response) if "data" in event)
        assert [json.loads(next(feed)["data"])["doc"] for _ in "123"] == ["team1", MINE, "team1/b"]
        revoke_token(folder, token)
        time.sleep(FRESH_SECONDS)
        tenants.put(MINE, "later")
        assert [(e["event"], json.loads(e["data"])["status"]) for e in feed] == [("problem", 401)]


def test_tokens_from_the_command_line_govern_a_running_server(url, folder, api):
    assert api.put("/v1/docs/team1/a", content=b"x").is_success
    store = ("--store", folder, "token")
    secret = cli(*store, "create", "--prefix", "team1/", "--name", "ci").stdout.strip()
    time.sleep(FRESH_SECONDS)
    assert api.get("/v1/docs").status_code == 401
    (listed,) = json.loads(cli(*store, "list", "--json").stdout)
    assert (listed["name"], listed["rights"], listed["prefix"]) == ("ci", "read", "team1")
    assert not any(secret[6:].encode() in path.read_bytes() for path in folder.glob("data.*"))
    with hropedb.connect(url, token=secret) as db:
        assert db.docs() == [MINE]
        assert cli(*store, "revoke", listed["id"]).returncode == 0
        time.sleep(FRESH_SECONDS)
        with pytest.raises(AccessError, match="revoked"):
            db.docs()
    assert api.get("/v1/docs").status_code == 401  # the last token is gone, and the door stays shut


def test_without_tokens_only_this_machine_is_served(folder):
    with serving(folder, allowed_hosts=("DB.internal",)) as url, client(url) as api:
        for headers, status in [
            ({"host": "localhost:1"}, 200),
            ({"host": "[::1]:80"}, 200),
            ({"host": "db.internal"}, 200),
            ({"origin": url}, 200),
            ({"host": "rebound.example"}, 403),
            ({"host": "localhost.example"}, 403),
            ({"host": "192.0.2.1"}, 403),
            ({"origin": "https://page.example"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
        ]:
            assert api.get("/v1/docs", headers=headers).status_code == status, headers


def test_pages_of_an_allowed_origin_may_call_the_server(folder):
    page, other = {"origin": "https://app.example"}, {"origin": "https://other.example"}
    asks = {"access-control-request-method": "PUT", "access-control-request-headers": "if-match"}
    with serving(folder, allowed_origins=(page["origin"],)) as url, client(url) as api:
        assert api.options("/v1/docs/a", headers=page | asks).is_success
        assert not api.options("/v1/docs/a", headers=other | asks).is_success
        for answer in (api.put("/v1/docs/a", headers=page), api.get("/v1/docs/b", headers=page)):
            assert answer.headers["access-control-allow-origin"] == page["origin"]
            assert answer.status_code in (201, 404)
        assert api.put("/v1/docs/a", headers=other).status_code == 403


def test_any_origin_may_call_only_with_a_token(folder, embedded):
    page = {"origin": "https://app.example"}
    with serving(folder, allowed_origins=("*",)) as url, client(url) as api:
        assert api.get("/v1/docs", headers=page).status_code == 403
        token = make_token(folder)
        time.sleep(FRESH_SECONDS)
        for header in ("x-api-key", "x-hropedb-token"):
            answer = api.get("/v1/docs", headers=page | {header: token})
            assert answer.is_success and answer.headers["access-control-allow-origin"] == "*"


def test_an_address_beyond_loopback_needs_a_token_or_a_flag(folder):
    """`check` decides before anything is bound."""
    for host in ("0.0.0.0", "::", "", "db.example"):
        with pytest.raises(AccessError, match="--allow-anonymous"):
            run.check(Settings(str(folder), host))
    assert not folder.exists()
    run.check(Settings(str(folder), "0.0.0.0", allow_anonymous=True))
    secret = make_token(folder)
    run.check(Settings(str(folder), "0.0.0.0"))
    revoke_token(folder, secret)
    with pytest.raises(AccessError):
        run.check(Settings(str(folder), "0.0.0.0"))
