"""Each limit, at its value and one above, on one server that may not use over 1 GiB."""

import json
import resource
from urllib.parse import quote

import msgpack
import pytest

import hropedb
from hropedb import limits
from tests.server.helpers import Caller, client, problem, served

CAP_BYTES = 1 << 30
PACKED = {"content-type": "application/msgpack"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with served(tmp_path_factory.mktemp("limits")) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        with hropedb.connect(server.url) as db:
            db.put("text", "")
            db.put("tokens", [1])
        yield server.url
        assert server.process.poll() is None


def edit(api, doc="text", **body):
    return api.post(f"/v1/edits/{doc}", json={"edits": [], **body})


def nested(depth):
    return json.loads('{"a":' * (depth - 1) + "{}" + "}" * (depth - 1))


def padded(size):
    return b'{"edits":[[0,0,"%b"]]}' % (b"x" * (size - 20))


def in_pieces(data):
    return (data[start : start + (1 << 20)] for start in range(0, len(data), 1 << 20))


def many_values(count):
    return {"edits": [[0, 0, [300] * (count - 5)]]}


def long_chat(api, size):
    api.put("/v1/docs/chat?kind=text", content=b'{"a":"%b"}\n' % (b"x" * (size - 9)))
    return api.get("/v1/chats/chat")


def long_diff(api, size):
    api.put("/v1/docs/none", content=b"")
    api.put("/v1/docs/zeros", content=bytes(size))
    return api.post("/v1/diff", json={"a": {"doc": "none"}, "b": {"doc": "zeros"}})


def plan(api, requests, **more):
    return api.post("/v1/plans", json={"requests": requests, "method": "greedy", **more})


TRIES = [
    ("NAME_BYTES", lambda api, n: api.put("/v1/docs/" + quote("é" + "n" * (n - 2)))),
    ("NAME_BYTES", lambda api, n: api.post("/v1/branches/text", json={"name": "n" * n})),
    ("NAME_BYTES", lambda api, n: api.put("/v1/docs/k", headers={"idempotency-key": "k" * n})),
    ("META_BYTES", lambda api, n: edit(api, meta={"a": "m" * (n - 8)})),
    ("MESSAGE_BYTES", lambda api, n: edit(api, message="m" * n)),
    ("NESTING_DEPTH", lambda api, n: edit(api, meta=nested(n - 1))),
    ("NESTING_DEPTH", lambda api, n: edit(api, meta=json.dumps(nested(n)))),
    (
        "NESTING_DEPTH",
        lambda api, n: api.post(
            "/v1/edits/text",
            content=msgpack.packb({"edits": [], "meta": nested(n - 1)}),
            headers=PACKED,
        ),
    ),
    ("PAGE_ITEMS", lambda api, n: api.get(f"/v1/docs?limit={n}")),
    ("BODY_BYTES", lambda api, n: api.post("/v1/edits/text", content=padded(n))),
    ("BODY_BYTES", lambda api, n: api.post("/v1/edits/text", content=in_pieces(padded(n)))),
    ("BODY_VALUES", lambda api, n: api.post("/v1/edits/tokens", json=many_values(n))),
    (
        "BODY_VALUES",
        lambda api, n: api.post(
            "/v1/edits/tokens", content=msgpack.packb(many_values(n)), headers=PACKED
        ),
    ),
    ("EDITS_PER_CALL", lambda api, n: edit(api, edits=[{"offset": 0, "insert": "e"}] * n)),
    (
        "OPERATIONS_PER_COMMIT",
        lambda api, n: api.post(
            "/v1/batch", json={"operations": [{"op": "check", "doc": "no"}] * n}
        ),
    ),
    (
        "HEADS_PER_HTTP_TREE",
        lambda api, n: api.post("/v1/prefix-tree", json={"heads": [{"doc": "k"}] * n}),
    ),
    ("ANSWER_BYTES", long_chat),
    ("ANSWER_BYTES", long_diff),
    ("CHUNKS_PER_REQUEST", lambda api, n: plan(api, [list(range(n))])),
    ("CHUNK_TOKENS", lambda api, n: plan(api, [["a"]], weights={"a": n})),
    ("EXACT_REQUESTS", lambda api, n: plan(api, [[i, i + 1] for i in range(n)], method="exact")),
    ("REQUESTS_PER_HTTP_PLAN", lambda api, n: plan(api, [[i % 97, i % 89] for i in range(n)])),
]


@pytest.mark.parametrize(("name", "attempt"), TRIES, ids=[name for name, _ in TRIES])
def test_at_the_limit_and_one_above(url, name, attempt):
    limit = getattr(limits, name)
    with client(url) as api:
        api.put("/v1/docs/k")
        within = attempt(api, limit.most)
        assert within.is_success, within.text[:300]
        beyond = attempt(api, limit.most + 1)
    assert problem(beyond) == (413, "limit_exceeded")
    assert f"{limit.name} is {limit.most:,}" in beyond.json()["detail"]


def test_a_document_reaches_its_limit_and_no_further(remote):
    main = remote.create("largest", bytes(1 << 16))
    while main.head.size_bytes < limits.DOCUMENT_BYTES.most:
        main.append(main.head.span())
    assert main.read(limits.DOCUMENT_BYTES.most - 3) == bytes(3)
    with pytest.raises(hropedb.LimitError, match="document_bytes"):
        main.append(b"x")


@pytest.mark.parametrize(
    ("line", "limit"),
    [("PUT /v1/docs/a", limits.DOCUMENT_BYTES), ("POST /v1/edits/a", limits.BODY_BYTES)],
)
def test_a_long_body_is_refused_unread(url, line, limit):
    with Caller(url) as within, Caller(url) as beyond:
        within.begin(line, content_length=limit.most, expect="100-continue")
        assert within.socket.recv(12) == b"HTTP/1.1 100"
        refusal = beyond.begin(line, content_length=limit.most + 1).answer()
        assert problem(refusal)[0] == 413 and limit.name in refusal.text


def test_the_head_of_a_request(url):
    room = limits.HEADER_BYTES.most - len("GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: \r\n\r\n")
    with Caller(url) as caller:
        for _ in range(2):
            assert caller.begin("GET /healthz", x="x" * room).answer().is_success
        assert problem(caller.begin("GET /healthz", x="x" * (room + 1)).answer())[0] == 431


def test_trailers_are_bounded_like_a_head(url):
    with Caller(url) as caller:
        trailer = b"0\r\nx: " + b"x" * 2 * limits.HEADER_BYTES.most
        caller.begin("PUT /v1/docs/trailed", trailer, transfer_encoding="chunked")
        assert problem(caller.answer()) == (431, "limit_exceeded")


def test_bodies_built_to_swell_are_refused(api):
    size = limits.BODY_BYTES.most
    for body, headers, status in [
        (b"[" + b"[]," * (size // 3 - 2) + b"0]", {}, 413),
        (b"[" * 1_000_000, {}, 413),
        (b"9" * 1_000_000, {}, 400),
        (b"\x91" * 1_000_000, PACKED, 413),
        (b"\xdd\x00\x70\x00\x00" * 500, PACKED, 400),
        (b"\xdc\x03\xe8" + (b"\xdc\xea\x60" + b"\x90" * 60_000) * 1000, PACKED, 413),
        (b'{"edits":[' + b"0," * 999_999 + b"0]}", {}, 400),
        (json.dumps(dict.fromkeys(range(1_000_000))).encode(), {}, 400),
    ]:
        assert problem(api.post("/v1/edits/text", content=body, headers=headers))[0] == status


def test_content_streams_in_and_out_past_the_cap(api):
    block, count = bytes(range(256)) * 4096, (CAP_BYTES >> 20) + 64
    assert api.put("/v1/docs/long", content=(block for _ in range(count))).is_success
    with api.stream("GET", "/v1/docs/long") as response:
        assert sum(map(len, response.iter_raw())) == count << 20
