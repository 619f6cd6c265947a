"""The routes as any HTTP client sees them, checked against the store opened directly."""

import gzip
import json
import struct
from urllib.parse import quote

import msgpack
import pytest

import hropedb
from bench.corpus import prose
from tests.server.helpers import Caller, problem

TEXT = {"content-type": "text/plain"}


@pytest.mark.parametrize("copies", [1, 300_000])
def test_the_content_type_gives_the_kind(api, embedded, copies):
    cases = [
        ("text/markdown", "é😀\r\n".encode(), "é😀\r\n"),
        ("application/json", b"[1]", "[1]"),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9", "café"),
        ('text/plain; charset="UTF-16LE"', "a😀".encode("utf-16-le"), "a😀"),
        ("application/x-token-ids", struct.pack("<2I", 7, 2**32 - 1), [7, 2**32 - 1]),
        ("image/png", b"\xff\x00", b"\xff\x00"),
    ]
    for n, (media_type, body, content) in enumerate(cases):
        made = api.put(f"/v1/docs/{n}", content=body * copies, headers={"content-type": media_type})
        snapshot = embedded.checkout(str(n))
        assert (made.status_code, made.headers["etag"]) == (201, f'"{snapshot.id}"')
        assert snapshot.read() == content * copies
        assert api.get(f"/v1/docs/{n}").content == snapshot.read_bytes()


def test_a_body_that_is_not_what_it_says_changes_nothing(api, embedded):
    refused = [
        (b"a\xff", TEXT, 400),
        (b"a" * 2_000_000 + b"\xc3", TEXT, 400),
        (b"abcde", {"content-type": "application/x-token-ids"}, 400),
        (b"a", {"content-type": "text/plain; charset=utf-16"}, 400),
        (b"a", {"content-type": "text/plain; charset=rot13"}, 415),
        (gzip.compress(b"a", mtime=0), {"content-encoding": "br"}, 415),
    ]
    for body, headers, status in refused:
        response = api.put("/v1/docs/a", content=body, headers=headers)
        assert problem(response) == (status, "invalid_input")
    assert embedded.docs() == []


def test_an_offer_to_upgrade_is_passed_over_and_its_body_kept(url, embedded):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": ""}
    with Caller(url) as caller:
        for body in (b"short", b"long" * 100_000):
            caller.begin("PUT /v1/docs/a", body, content_length=len(body), **offer)
            assert caller.answer().is_success and embedded.checkout("a").read() == body
        assert problem(caller.begin("NONSENSE").answer()) == (400, "invalid_input")


def test_stored_markup_is_never_active(api):
    api.put("/v1/docs/a.html", content=b"<script>1</script>", headers={"content-type": "text/html"})
    headers = api.get("/v1/docs/a.html", headers={"accept": "text/html"}).headers
    assert headers["content-type"] == "text/plain; charset=utf-8"
    assert headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in headers["content-security-policy"]


def test_names_keep_every_character(api, remote, embedded):
    names = [
        "a b",
        "100%",
        "%2F",
        "a%20b",
        "q?x=1#y",
        "é/😀",
        "a+b;c",
        "\ufffd",
        " a ",
        "...",
        "a\\b",
    ]
    for name in names:
        remote.put(name, name).read()
        remote.branch(name).fork(name)
        assert api.get(f"/v1/docs/{quote(name, safe='')}", params={"at": name}).text == name
        assert remote.checkout(name, name).read() == name
    assert remote.docs() == embedded.docs() == sorted(names)
    for path in ("a%0A", "%FF", "a/%2E%2E/b", "a//b", "a/", ""):
        assert problem(api.put(f"/v1/docs/{path}", content=b"x")) == (400, "invalid_input")
    assert embedded.docs() == sorted(names)


def test_ranges_and_conditions_on_a_checkout(api, embedded):
    data = prose(2_500_000).encode()
    etag, size = f'"{embedded.put("a", data, kind="text").id}"', len(data)
    for asked, start, stop in [
        ("0-0", 0, 1),
        ("5-", 5, size),
        ("-7", size - 7, size),
        (f"{size - 2}-{size + 9}", size - 2, size),
    ]:
        part = api.get("/v1/docs/a", headers={"range": f"bytes={asked}", "if-range": etag})
        assert (part.status_code, part.content) == (206, data[start:stop])
        assert part.headers["content-range"] == f"bytes {start}-{stop - 1}/{size}"
    beyond = api.get("/v1/docs/a", headers={"range": f"bytes={size}-"})
    assert (problem(beyond)[0], beyond.headers["content-range"]) == (416, f"bytes */{size}")
    for ignored in ({"range": "bytes=0-1,4-5"}, {"range": "bytes=0-1", "if-range": '"old"'}):
        assert api.get("/v1/docs/a", headers=ignored).content == data
    assert api.get("/v1/docs/a", headers={"if-none-match": f'"x", W/{etag}'}).status_code == 304
    head = api.head("/v1/docs/a")
    assert (head.headers["content-length"], head.headers["etag"]) == (str(size), etag)
    lines = api.get("/v1/docs/a?start=2&stop=4&unit=line").content
    assert lines == b"".join(data.splitlines(keepends=True)[2:4])


def test_conditional_and_repeated_writes(api, embedded):
    first = api.put("/v1/docs/a", content=b"1", headers=TEXT | {"if-none-match": "*"})
    again = api.put("/v1/docs/a", content=b"2", headers={"if-none-match": "*"})
    assert problem(again) == (412, "already_exists")
    assert problem(api.put("/v1/docs/b", content=b"2", headers={"if-match": "*"}))[0] == 412
    headers = {"if-match": first.headers["etag"], "idempotency-key": "k"}
    tries = [api.post("/v1/appends/a", content=b"2", headers=headers).json() for _ in range(2)]
    assert tries[0] == tries[1] and tries[0]["parents"] == [first.json()["id"]]
    assert problem(api.post("/v1/appends/a", content=b"3", headers=headers)) == (409, "conflict")
    stale = api.post("/v1/appends/a", content=b"3", headers={"if-match": first.headers["etag"]})
    assert problem(stale) == (412, "conflict")
    foreign = api.post("/v1/appends/a", content=b"3", headers={"if-match": '"stale"'})
    assert problem(foreign) == (412, "conflict")
    assert embedded.checkout("a").read() == "12"


def test_every_form_of_insert_in_json_and_msgpack(api, embedded):
    embedded.put("a", "Hello world")
    embedded.put("t", [1, 2])
    edits = [
        {"offset": 6, "delete": 5, "insert": "there"},
        {"offset": 0, "insert": {"base64": "w6k="}},
        [0, 0, {"span": {"doc": "a", "start": 6}}],
    ]
    made = api.post("/v1/edits/a", json={"edits": edits, "message": "m", "meta": {"n": 2**70}})
    assert embedded.checkout("a").read() == "worldéHello there"
    assert (made.json()["message"], made.json()["meta"]) == ("m", {"n": 2**70})
    packed = {"content-type": "application/msgpack", "accept": "application/msgpack"}
    for doc, insert in (("a", b"!"), ("t", [9])):
        body = msgpack.packb({"edits": [{"offset": 0, "insert": insert}]})
        answer = api.post(f"/v1/edits/{doc}", content=body, headers=packed)
        assert msgpack.unpackb(answer.content)["id"] == embedded.checkout(doc).id
    assert len(msgpack.unpackb(api.get("/v1/log/a", headers=packed).content)["items"]) == 3
    assert embedded.checkout("t").read() == [9, 1, 2]


def test_history_route_by_route(api, embedded):
    def names(route):
        return [ref["name"] for ref in api.get(f"/v1/{route}/a").json()["items"]]

    base = embedded.put("a", "one\ntwo\nthree\n").id
    assert api.post("/v1/branches/a", json={"name": "side", "at": base}).status_code == 201
    api.post("/v1/tags/a", json={"name": "v1"})
    assert (names("branches"), names("tags")) == (["main", "side"], ["v1"])
    api.post("/v1/replacements/a?branch=side", json={"old": "two", "new": "2"})
    pair = {"a": {"doc": "a"}, "b": {"doc": "a", "at": "side"}}
    assert api.post("/v1/lcp", json=pair).json() == {"length": 4}
    assert api.post("/v1/lcp", json=pair | {"block_size": 3}).json() == {"length": 3}
    api.post("/v1/edits/a", json=api.post("/v1/diff", json=pair).json())
    assert embedded.checkout("a").read() == "one\n2\nthree\n"

    api.post("/v1/resets/a", json={"at": "v1"})
    api.post("/v1/replacements/a", json={"old": "two", "new": "II"})
    conflict = api.post("/v1/merges/a", json={"source": "side"})
    assert problem(conflict) == (409, "merge_conflict")
    region = {"line": 1, "base": "two\n", "ours": "II\n", "theirs": "2\n"}
    assert conflict.json()["regions"] == ["one\n", region, "three\n"]
    merged = api.post("/v1/merges/a", json={"source": "side", "resolved": "both"})
    assert len(merged.json()["parents"]) == 2

    for path in ("branches/a?name=side", "tags/a?name=v1", "docs/a?message=gone"):
        assert api.delete(f"/v1/{path}").status_code == 204
    assert problem(api.get("/v1/docs/a")) == (404, "not_found")
    assert api.post("/v1/restores/a").json() == merged.json()
    assert names("refs") == ["main"]


def test_lists_come_in_pages(api, embedded):
    made = [embedded.put(f"d/{n}", "x", meta={"odd": n % 2}).id for n in range(7)]
    for route, query, field, expected in [
        ("docs", {"prefix": "d/"}, "name", embedded.docs()),
        ("heads", {}, "id", made),
        ("snapshots", {"meta": '{"odd": 1}'}, "id", made[1::2][::-1]),
    ]:
        found, cursor = [], {}
        while None not in cursor.values():
            page = api.get(f"/v1/{route}", params=query | cursor | {"limit": 2}).json()
            found, cursor = found + page["items"], {"cursor": page["cursor"]}
        assert [item[field] for item in found] == expected


def test_a_chat_takes_conditions_and_half_an_emoji(api, embedded):
    cut = b'{"messages": [{"content": "Nice day \\ud83d", "\\ude00": 1}]}'
    for condition, status in (("match", 412), ("none-match", 201), ("none-match", 412)):
        made = api.post("/v1/chats/c", content=cut, headers={f"if-{condition}": "*"})
        assert made.status_code == status
    assert api.get("/v1/chats/c").json() == json.loads(cut)
    new = json.loads(cut) | {"op": "replace_messages", "doc": "c", "start": 1, "stop": 1}
    assert api.post("/v1/batch", content=json.dumps({"operations": [new]})).status_code == 200
    assert embedded.chat("c").messages() == 2 * new["messages"]


def test_chats(api, embedded):
    said = [{"role": "user", "content": str(n), "a": None} for n in range(5)]
    assert api.post("/v1/chats/c", json={"messages": said}).status_code == 201
    api.post("/v1/chat-forks/c", json={"name": "retry", "messages": 2})
    api.patch("/v1/chats/c", json={"start": 1, "stop": 4, "messages": [{"z": 1, "a": 2}]})
    assert embedded.chat("c").messages() == [said[0], {"z": 1, "a": 2}, said[4]]
    assert api.get("/v1/chats/c?branch=retry").json() == {"messages": said[:2]}
    assert api.get("/v1/chats/c?last=1").json() == {"messages": said[4:]}
    embedded.put("odd", '{"half": "\\ud800"}\n')
    assert api.get("/v1/chats/odd").json() == {"messages": [{"half": "\ud800"}]}


def test_a_batch_is_all_or_nothing(api, embedded):
    write = {"op": "write", "doc": "a", "content": "x" * 300_000}
    failing = [write, {"op": "append", "doc": "missing", "content": "y"}]
    assert problem(api.post("/v1/batch", json={"operations": failing})) == (404, "not_found")
    assert embedded.docs() == []
    both = [write, {"op": "fork", "doc": "a", "name": "b"}, {"op": "check", "doc": "c"}]
    made = api.post("/v1/batch", json={"operations": both}).json()["snapshots"]
    assert [s and s["id"] for s in made] == [embedded.checkout("a", "b").id] * 2 + [None]


def test_a_plan_is_the_library_s(api):
    requests, weights = [[1, "b", 3], [3, 1], ["b", 3]], {1: 10, "b": 5, 3: 7}
    made = api.post("/v1/plans", json={"requests": requests, "weights": weights, "pin": 1}).json()
    expected = hropedb.plan(requests, weights, pin=1)
    assert made == {name: getattr(expected, name) for name in made}
    assert {"orders", "schedule", "cost", "baseline_cost", "lower_bound"} <= set(made)


def test_mistakes_are_named(api, embedded):
    embedded.put("a", "x")
    for method, path, body, status, words in [
        ("GET", "/v1/docs/a?brnach=x", None, 400, "unknown parameter 'brnach'"),
        ("POST", "/v1/verify?x=1", None, 400, "unknown parameter 'x'"),
        ("GET", "/v1/docs/a?at=a&at=b", None, 400, "twice"),
        ("GET", "/v1/docs/a?start=x", None, 400, "start: "),
        ("GET", "/v1/docs/a?as_of=2026-01-01", None, 400, "with a zone"),
        ("GET", "/v1/log/a?cursor=x", None, 400, "cursor"),
        ("POST", "/v1/edits/a", b"", 400, "not JSON"),
        ("POST", "/v1/edits/a", b'{"edits": [], "meta": {"a": NaN}}', 400, "NaN"),
        ("POST", "/v1/edits/a", b'{"edits": [], "\\ud800": 1}', 400, ""),
        ("POST", "/v1/edits/a", {"edits": [{"ofset": 0}]}, 400, "ofset"),
        ("POST", "/v1/edits/a", {"edits": [[True, 0, ""]]}, 400, "integer"),
        ("POST", "/v1/edits/a", {"edits": [[0, 0, "\ud800"]]}, 400, ""),
        ("POST", "/v1/edits/a", {"edits": [[0, 0, {"base64": "é"}]]}, 400, "base64"),
        (
            "POST",
            "/v1/merges/a",
            {"source": "main", "resolved": {"attached": "text"}},
            400,
            "batch",
        ),
        ("GET", "/v2/docs", None, 404, "route"),
        ("PATCH", "/v1/docs/a", None, 405, "GET, HEAD, PUT, DELETE"),
    ]:
        content = json.dumps(body) if isinstance(body, dict) else body
        response = api.request(method, path, content=content)
        assert problem(response)[0] == status and words in response.json()["detail"], path
    assert len(list(embedded.branch("a").log())) == 1
