"""`--record`: what is kept, who may read it, and how it goes again."""

import json
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

import hropedb
from hropedb.gateway.answers import AnswerReader
from hropedb.gateway.recording import recorder
from hropedb.gateway.recording.reading import recordings_of
from hropedb.limits import Limit
from tests.backends import postgres
from tests.engines.scripted import ASK, CHAT, USAGE, bearing, proxied, sample, upstream
from tests.engines.workloads import hropedb as run
from tests.engines.workloads import read_lines, report
from tests.server.helpers import client, eventually, make_token, served, write_lock

pytestmark = pytest.mark.slow


def recorded(db, count, prefix=""):
    """The exchanges, oldest first, once there are that many."""
    recordings = recordings_of(db)
    eventually(lambda: len(recordings.latest(prefix, None, None, None)) == count, 30)
    return list(recordings.read(recordings.latest(prefix, None, None, None)))


def turns(*texts, **fields):
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]
    return {"model": "m", "messages": messages, **fields}


def test_a_clean_stop_keeps_every_exchange_and_no_credential(folder, tmp_path):
    token = make_token(folder)
    secrets = {"x-hropedb-token": token, "x-api-key": "sk-secret", "cookie": "secret"}
    contents = [json.dumps(turns(f"é {n}"), indent=n % 3).encode() + b"\n" for n in range(30)]
    with (
        upstream() as engine,
        served(folder, "--engine", engine.url, "--record", "log/", "--forward-auth") as server,
        client(server.url) as api,
    ):
        url = f"{CHAT}?key=secret"
        answers = [api.post(url, content=each, headers=secrets).json() for each in contents]
        logged = str(server.lines())

    run("--store", folder, "traffic", "export", "--prefix", "log", "-o", tmp_path / "out")
    lines = read_lines(tmp_path / "out")
    assert [(line["url"], line["body"], line["response"]) for line in lines] == [
        (CHAT, json.loads(content), answer)
        for content, answer in zip(contents, answers, strict=True)
    ]
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert (lines[0]["replica"], lines[0]["usage"]["cached_tokens"]) == (engine.url, 4)

    [last] = report("--store", folder, "traffic", "list", "-n", 1)
    assert run("--store", folder, "traffic", "show", last["id"], "--part", "body").stdout == (
        contents[-1].decode()
    )
    assert last["id"] in run("--store", folder, "traffic", "list").stdout
    assert "é 29" in run("--store", folder, "traffic", "show", last["id"]).stdout
    assert (
        "nothing is recorded"
        in run("--store", folder, "traffic", "list", "--prefix", "lo", status=1).stderr
    )
    kept = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    everything = kept + (logged + str(lines)).encode()
    assert b"secret" not in everything and token.encode() not in everything


def test_turns_are_grouped_under_their_user_and_can_be_erased(folder, embedded):
    users = ["ann", "ann@example.com", "ann/..", "..", "\0\ud800", "é" * 600, "@team"]
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        for body in (turns("One"), turns("Two"), turns("One", "Yes", "More")):
            api.post(CHAT, json=body)
        for user in users:
            api.post(CHAT, content=json.dumps(turns("One", user=user)))
        session = '{"device_id":"ann","session_id":"1"}'
        api.post("/v1/messages", json=turns("One", metadata={"user_id": session}))
        api.post("/v1/embeddings", json={"input": "One", "user": "ann"})
        first = api.post("/v1/responses", json={"input": "Go"}).json()
        api.post("/v1/responses", json={"input": "On", "previous_response_id": first["id"]})
        docs = [summary.doc for summary, _ in recorded(embedded, 14)]
    assert docs[0] == docs[2] != docs[1] and docs[-2] == docs[-1]
    assert len({doc.split("/")[1] for doc in docs[3:10]}) == len(users)
    assert docs[4].startswith("log/ann@example.com/")
    assert len(recorded(embedded, 2, docs[0])) == 2 and len(recorded(embedded, 3, "log/ann")) == 3

    embedded.erase(prefix="log/ann/")
    assert not any(b'"ann"' in contents.body for _, contents in recorded(embedded, 11))


@pytest.mark.parametrize("rule", ["max_age", "max_idle"])
def test_retention_expires_whole_conversations(folder, embedded, rule):
    embedded.put("log/notes", "Someone's own document")
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        for body in (turns("One"), turns("One", "Yes", "More"), turns("Two")):
            api.post(CHAT, json=body)
        recorded(embedded, 3)
    embedded.set_retention("log/", **{rule: timedelta(hours=1)}, undo_window=timedelta(0))
    assert embedded.gc().snapshots == 0
    embedded.set_retention("log/", **{rule: timedelta(0)}, undo_window=timedelta(0))
    embedded.gc()
    assert embedded.docs() == ["log/notes"] and embedded.stats().snapshots == 1


def test_recordings_and_owners_of_responses_work_on_postgresql(tmp_path):
    with postgres.empty_store(tmp_path) as location, hropedb.connect(location) as db:
        ours, theirs = (bearing(make_token(location, "read", name)) for name in ("a", "b"))
        with upstream() as engine, served(location, "--engine", engine.url, "--record", "log") as s:
            url = f"{s.url}/v1/responses"
            with client(s.url) as api:
                first = api.post(url, json={"input": "Go"}, headers=ours).json()
                more = {"input": "On", "previous_response_id": first["id"]}
                statuses = [api.post(url, json=more, headers=h).status_code for h in (theirs, ours)]
        assert statuses == [400, 200] and len({each.doc for each, _ in recorded(db, 2)}) == 1


def test_a_tenant_sees_only_its_own(folder, embedded):
    tokens = {name: make_token(folder, "admin", name) for name in ("", "team1", "team10")}
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        for name, token in tokens.items():
            api.post(CHAT, json=turns("Hi", user="ann", tag=name), headers=bearing(token))
        everyone = recorded(embedded, 3)
        assert [contents.sent for _, contents in everyone] == [seen.content for seen in engine.seen]
        assert len({summary.doc for summary, _ in everyone}) == 3

        with hropedb.connect(str(api.base_url), token=tokens["team1"]) as tenant:
            for prefix in ("", "log", "log/ann/"):
                assert recorded(tenant, 1, prefix) == [everyone[1]]
            for summary, _ in everyone[::2]:
                assert recordings_of(tenant).latest(summary.doc, None, None, None) == []
                with pytest.raises(hropedb.NotFoundError):
                    recordings_of(tenant).exchange(summary.id)
            assert tenant.docs() == []


def test_pages_and_time_ranges_read_no_content(folder, embedded, monkeypatch):
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        times = []
        for number in range(7):
            times.append(datetime.now(UTC).isoformat())
            api.post(CHAT, json=ASK | {"model": str(number)})
        recorded(embedded, 7)
        monkeypatch.delattr("hropedb.versioning.store.Store.read")
        models, query = [], {"limit": 2, "since": times[2]}
        while query.get("cursor", True):
            page = api.get("/v1/traffic", params=query).json()
            models += [item["model"] for item in page["items"]]
            query["cursor"] = page["cursor"]
    assert models == list("65432")
    listed = report("--store", folder, "traffic", "list", "--since", times[2], "--until", times[4])
    assert [item["model"] for item in listed] == ["3", "2"]


def test_explain_reads_recordings_as_it_reads_their_log(folder, embedded, tmp_path):
    token, policy = make_token(folder), "Follow the policy. " * 99
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        api.headers.update(bearing(token))
        for second in range(6):
            since = datetime.now(UTC).isoformat()
            system = {"role": "system", "content": f"It is 12:00:0{second}. {policy}"}
            api.post(CHAT, json=ASK | {"messages": [system, *ASK["messages"]]})
        api.post("/v1/embeddings", json={"input": "No prompt"})
        recorded(embedded, 7)
        over_rest = api.get("/v1/traffic/explain", params={"prefix": "log"}).json()
        latest = api.get("/v1/traffic/explain", params={"limit": 3}).json()
        found = report("--store", api.base_url, "--token", token, "explain", "--recorded", "log")
    assert over_rest == found | {"has_earlier": False} and found["holdout"] is None
    assert (latest["requests"], latest["has_earlier"]) == (2, True)
    assert (found["requests"], found["reported_cached_tokens"]) == (6, 24)
    assert found["causes"][0]["cause"] == "volatile_text"

    run("--store", folder, "traffic", "export", "-o", tmp_path / "log.jsonl")
    from_log = hropedb.explain(tmp_path / "log.jsonl").to_json()
    for name in ("requests", "prompt_tokens", "attainable_cached_tokens", "reported_cached_tokens"):
        assert from_log[name] == found[name]
    assert (
        report("--store", folder, "explain", "--recorded", "log", "--since", since)["requests"] == 1
    )


def test_a_stuck_store_delays_no_answer_and_the_overflow_is_counted(folder, embedded, monkeypatch):
    monkeypatch.setattr(recorder, "RECORDING_QUEUE_BYTES", Limit("recording_queue_bytes", 50_000))
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        before = sample(api, "recordings_dropped_total")
        with write_lock(embedded):
            assert all(api.post(CHAT, json=ASK).is_success for _ in range(30))
            dropped = sample(api, "recordings_dropped_total") - before
        assert 15 < dropped < 25 and recorded(embedded, 30 - dropped)
        api.post(CHAT, json=ASK)
        assert recorded(embedded, 31 - dropped)


def test_exchanges_that_go_wrong_are_recorded_as_such(folder, embedded):
    def go_wrong(seen):
        if seen.body["model"] == "refused":
            return seen.reply(b"<h1>\xff no</h1>", 400)
        if seen.body["model"] == "down":
            return seen.reply({}, 502)
        seen.start()
        seen.event({"choices": [{"index": 0, "delta": {"content": "Half"}}]})
        return time.sleep(5)

    with upstream(go_wrong) as engine, proxied(folder, engine, record="log") as api:
        for model in ("refused", "down"):
            api.post(CHAT, json=ASK | {"model": model})
        with api.stream("POST", CHAT, json=ASK) as answer:
            next(answer.iter_raw())
        found = recorded(embedded, 3)
    endings = [(summary.facts.status, summary.facts.ending) for summary, _ in found]
    assert endings == [(400, "refused"), (503, "failed"), (200, "abandoned")]
    assert found[0][1].response.decode() == "<h1>\ufffd no</h1>" and b"Half" in found[2][1].response


def chat_stream():
    def chunk(delta, index=0, finish=None):
        choice = {"index": index, "delta": delta, "finish_reason": finish, "logprobs": None}
        return {"id": "c", "object": "chat.completion.chunk", "choices": [choice], "usage": None}

    def call(index, **more):
        return chunk({"tool_calls": [{"index": index, **more}]})

    calls = [
        {"id": f"t{n}", "type": "function", "function": {"name": "f", "arguments": f'{{"a":{n}}}'}}
        for n in (0, 1)
    ]
    events = [
        chunk({"role": "assistant", "content": "Other"}, 1, "stop"),
        chunk({"role": "assistant", "content": None}),
        *(chunk({"role": "assistant", "content": text}) for text in ("é", "\u2028🌊")),
        *(call(n, **calls[n] | {"function": {"name": "f", "arguments": '{"a":'}}) for n in (0, 1)),
        *(call(n, id="", function={"arguments": f"{n}}}"}) for n in (1, 0)),
        chunk({}, finish="tool_calls"),
        {"id": "c", "choices": [], "usage": USAGE},
    ]
    said = [{"content": "é\u2028🌊", "tool_calls": calls}, {"content": "Other"}]
    choices = [
        {"index": i, "message": {"role": "assistant"} | said[i], "finish_reason": finish}
        | {"logprobs": None}
        for i, finish in enumerate(["tool_calls", "stop"])
    ]
    return (
        "chat",
        events,
        {"id": "c", "object": "chat.completion", "usage": USAGE, "choices": choices},
    )


def messages_stream():
    thought = [{"thinking": "H"}, {"thinking": "m"}, {"signature": "s"}]
    blocks = [
        ({"type": "thinking", "thinking": ""}, thought),
        ({"type": "text", "text": ""}, [{"text": "é"}, {"citation": {"cited_text": "x"}}]),
        ({"type": "tool_use", "input": {}}, [{"partial_json": '{"a"'}, {"partial_json": ":1}"}]),
        ({"type": "tool_use", "input": {}}, [{"partial_json": ""}]),
    ]
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 0}
    events = [{"type": "message_start", "message": {"id": "m", "content": [], "usage": usage}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
    last = {
        "delta": {"stop_reason": "tool_use"},
        "usage": {"output_tokens": 1, "input_tokens": None},
    }
    events += [{"type": "ping"}, {"type": "message_delta"} | last, {"type": "message_stop"}]
    content = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "text", "text": "é", "citations": [{"cited_text": "x"}]},
        {"type": "tool_use", "input": {"a": 1}},
        {"type": "tool_use", "input": {}},
    ]
    whole = {"id": "m", "content": content, "stop_reason": "tool_use"}
    return "messages", events, whole | {"usage": usage | {"output_tokens": 1}}


def responses_stream():
    usage = {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 1}
    item = {"id": "i", "type": "message", "content": [{"type": "output_text", "text": "é"}]}
    events = [
        {"type": "response.created", "response": {"id": "r", "output": [], "usage": None}},
        {"type": "response.output_item.added", "item": item | {"content": []}},
        {"type": "response.output_text.delta", "item_id": "i", "delta": "é"},
        {"type": "response.completed", "response": {"id": "r", "output": [], "usage": usage}},
    ]
    return "responses", events, {"id": "r", "output": [item], "usage": usage}


@pytest.mark.parametrize("stream", [chat_stream, messages_stream, responses_stream])
def test_a_stream_is_put_together_wherever_its_pieces_end(stream):
    (api, events, whole), rng = stream(), random.Random(1)
    for _ in range(100):
        end = rng.choice(["\n", "\r\n"])
        lines = (f": alive{end}data: {json.dumps(e, ensure_ascii=False)}{end * 2}" for e in events)
        data, reader = "".join(lines).encode(), AnswerReader(is_stream=True, assembles=True)
        while data:
            reader.feed(data[: (size := rng.randrange(1, 90))])
            data = data[size:]
        assert json.loads(reader.content(api)) == whole
        assert reader.is_whole and reader.usage == (10, 4, None, 1) and reader.id == whole["id"]


def test_a_long_answer_gives_its_usage_without_being_parsed():
    reader = AnswerReader(is_stream=False, assembles=True)
    reader.feed(json.dumps({"id": "e", "data": [0.25] * 99_999, "usage": USAGE}).encode())
    reader.end()
    assert (reader.id, reader.usage, reader.is_whole) == ("e", (10, 4, None, 1), True)
