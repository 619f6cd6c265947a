"""Each limit, at its value and one above, on one server that may not use over 1 GiB.

Those that no request can reach are tried in a process of their own, under a cap too.
"""

import json
import multiprocessing
import resource
import threading
from array import array
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import msgpack
import pytest

import hropedb
from hropedb import OnlinePlanner, limits
from hropedb.storage.records import NO_NOTE, Record, now_us, snapshot_id
from hropedb.sync import wire as sync_wire
from hropedb.sync.peer import RecipePart
from tests.server.helpers import Caller, client, eventually, problem, served

CAP_BYTES = 1 << 30
PACKED = {"content-type": "application/msgpack"}


class Engine(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\n{}")


@pytest.fixture(scope="module")
def engine():
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def url(tmp_path_factory, engine):
    with served(tmp_path_factory.mktemp("limits"), "--engine", engine) as server:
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


def export(api, requests, **more):
    body = {"requests": requests, "format": "openai", "model": "m", **more}
    return api.post("/v1/exports", json=body)


def export_of_characters(api, count):
    """What a prompt counts for beside its chunk, the refusal of a longer one tells."""
    most = limits.HTTP_EXPORT_CHARACTERS.most
    api.put("/v1/docs/long text?kind=text", content=b"x" * most)
    refusal = export(api, [{"chunks": ["long text"]}]).json()["detail"]
    beside = int(refusal.rpartition(" ")[2].replace(",", "")) - most
    assert 0 < beside < 1000
    api.post("/v1/edits/long text", json={"edits": [[0, most - (count - beside), ""]]})
    return export(api, [{"chunks": ["long text"]}])


def template(size):
    return "{chunks}{question}".ljust(size)


def complete(api, tools=None, **options):
    body = {"messages": [{"role": "user", "content": "?"}], "tools": tools}
    return api.post("/v1/chat/completions", json=body | {"hropedb": options | {"tools": True}})


def prompt_of_characters(api, count):
    api.put("/v1/docs/prompt?kind=text", content=b"x" * (count - 1))
    return complete(api, documents=["y", {"doc": "prompt"}])


def sync(api, call, *arguments):
    return api.post(f"/v1/sync?call={call}", content=sync_wire.encode(arguments))


def sync_message(api, size):
    beside = len(msgpack.packb(["text", bytes(1 << 20)])) - (1 << 20)
    return sync(api, "drafted", "text", bytes(size - beside))


def sync_read(api, size):
    head = api.put("/v1/docs/zeros", content=bytes(size)).json()["id"]
    return sync(api, "read", ["zeros", head], [[0, size]])


def push_from_the_future(api, seconds):
    """The server's clock moves on meanwhile, so a second too many is sent as five minutes."""
    ahead = seconds + 300 * (seconds > limits.CLOCK_SKEW_SECONDS.most)
    root = hropedb.Rope("x").fingerprint
    body = Record("", "", "text", root, 1, 1, (), now_us() + ahead * 10**6, NO_NOTE).body()
    named = snapshot_id("future", body)
    return sync(
        api, "receive", [RecipePart("future", "text", bytes.fromhex(root), 0, [b"x"], named, body)]
    )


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
    (
        "REQUESTS_PER_HTTP_PLAN",
        lambda api, n: export(api, [{"chunks": ["a"]}] * n, chunks={"a": "A"}, method="greedy"),
    ),
    (
        "CHUNKS_PER_REQUEST",
        lambda api, n: export(
            api, [{"chunks": list(range(n))}], chunks={i: str(i) for i in range(n)}
        ),
    ),
    ("HTTP_EXPORT_CHARACTERS", export_of_characters),
    (
        "TEMPLATE_CHARACTERS",
        lambda api, n: export(api, [{"chunks": ["a"]}], chunks={"a": "A"}, template=template(n)),
    ),
    ("TEMPLATE_CHARACTERS", lambda api, n: complete(api, documents=["a"], template=template(n))),
    ("CHUNKS_PER_REQUEST", lambda api, n: complete(api, documents=list(map(str, range(n))))),
    ("CHUNKS_PER_REQUEST", lambda api, n: complete(api, tools=[{"n": i} for i in range(n)])),
    ("GATEWAY_WAIT_MS", lambda api, n: complete(api, documents=["a"], wait_ms=n)),
    ("PROMPT_CHARACTERS", prompt_of_characters),
    ("SYNC_ITEMS", lambda api, n: sync(api, "has", [["text", "0" * 64]] * n)),
    ("SYNC_MESSAGE_BYTES", sync_message),
    ("SYNC_MESSAGE_BYTES", sync_read),
    ("CLOCK_SKEW_SECONDS", push_from_the_future),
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


def longest_diff(folder):
    with hropedb.connect(folder) as db:
        empty, main = db.put("empty", b""), db.create("zeros", bytes(1 << 16))
        while main.head.size_bytes < limits.DIFF_BYTES.most:
            main.append(main.head.span())
        assert len(db.diff(empty, main)[0].insert) == limits.DIFF_BYTES.most
        with pytest.raises(hropedb.LimitError, match="diff_bytes"):
            db.diff(empty, main.append(b"x"))


def largest_plan(_):
    requests = [[n % 97] for n in range(limits.REQUESTS_PER_PLAN.most)]
    assert hropedb.plan(requests, method="input").cost == 97
    with pytest.raises(hropedb.LimitError, match="requests_per_plan"):
        hropedb.plan([*requests, [0]], method="input")


def fullest_trie(_):
    planner, most = OnlinePlanner(), limits.ONLINE_TRIE_NODES.most
    for start in range(0, most, 1024):
        planner.place([range(start, start + 1024)])
    assert planner.tokens == most
    planner.place([[most]])
    assert 0 < planner.tokens <= most


EMBEDDED = {
    "DIFF_BYTES": (longest_diff, 3 * CAP_BYTES),
    "REQUESTS_PER_PLAN": (largest_plan, CAP_BYTES),
    "ONLINE_TRIE_NODES": (fullest_trie, CAP_BYTES),
}


@pytest.mark.parametrize("name", EMBEDDED)
def test_in_a_process_at_the_limit_and_one_above(folder, name):
    attempt, cap = EMBEDDED[name]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap)).result()
        process.submit(attempt, folder).result()


def conflicting(db, doc, kind, size):
    """Two branches whose report has that many bytes, of the sort that swell most as JSON."""
    if kind == "tokens":
        main = db.create(doc, array("I", [2**32 - 1]) * (-(-size // 4) - 3) + array("I", [0]))
    else:
        main = db.create(doc, "🙂".ljust(size - 7, "\x01") + "\n0")
    last = main.head.length - 1
    for branch, mark in ((main.fork("side"), 1), (main, 2)):
        branch.edit([(last, 1, [mark] if kind == "tokens" else str(mark))])
    return main


@pytest.mark.parametrize("kind", ["text", "tokens"])
def test_the_report_of_a_conflict(remote, kind):
    most = limits.CONFLICT_BYTES.most
    with pytest.raises(hropedb.MergeConflictError):
        conflicting(remote, f"within/{kind}", kind, most).merge("side")
    beyond = conflicting(remote, f"beyond/{kind}", kind, most + 1)
    with pytest.raises(hropedb.LimitError, match="conflict_bytes"):
        beyond.merge("side")
    with pytest.raises(hropedb.LimitError, match="conflict_bytes"), remote.transaction() as tx:
        tx.put("staged beside it", bytes(1 << 20))
        tx.branch(beyond.doc).merge("side")


def test_reports_that_no_one_reads_do_not_pile_up(url, remote, api):
    conflicting(remote, "crowded", "tokens", limits.CONFLICT_BYTES.most)
    body = b'{"source": "side"}'
    with ExitStack() as stack:
        callers = [stack.enter_context(Caller(url)) for _ in range(40)]
        for caller in callers:
            caller.begin("POST /v1/merges/crowded", body, content_length=len(body))
        statuses = sorted(caller.socket.recv(12)[-3:] for caller in callers)
        assert statuses == [b"409"] + [b"503"] * 39
        assert api.put("/v1/docs/small", content=b"x").is_success
    eventually(lambda: api.post("/v1/merges/crowded", content=body).status_code == 409)


def test_every_limit_is_tried():
    tests = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("*.py"))
    named = {n: limit for n, limit in vars(limits).items() if isinstance(limit, limits.Limit)}
    assert [n for n, limit in named.items() if n not in tests and limit.name not in tests] == []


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
