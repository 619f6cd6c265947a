"""What crosses the gateway, each way: routes, headers, keys, errors and streams."""

import json
import threading

import anthropic
import openai
import pytest

from tests.engines.scripted import ASK, CHAT, bearing, plainly, proxied, sample, upstream
from tests.server.helpers import client, make_token

pytestmark = pytest.mark.slow

ANTHROPIC = {"anthropic-version": "2023-06-01", "anthropic-beta": "one,two"}


def test_protocol_headers_pass_both_ways_and_no_others(folder):
    answered = {"request-id": "r1", "anthropic-ratelimit-tokens-remaining": "9"}
    private = {"set-cookie": "a=b", "openai-organization": "the operator's"}
    token = make_token(folder)
    with (
        upstream(lambda seen: seen.reply({}, headers=answered | private)) as engine,
        proxied(folder, engine, engine_key="operator") as api,
    ):
        given = ANTHROPIC | {"x-api-key": token, "cookie": "c=d", "openai-project": "other"}
        answer = api.post("/v1/messages?beta=true", json=ASK, headers=given)
    [seen] = engine.seen
    assert seen.path == "/v1/messages?beta=true"
    sent = {name.lower(): value for name, value in seen.headers.items()}
    keys = {"x-api-key": "operator", "authorization": "Bearer operator"}
    assert set(sent) - {"host", "content-type", "content-length"} == set(ANTHROPIC | keys)
    assert sent.items() >= (ANTHROPIC | keys).items()
    assert answer.headers.items() >= (answered | {"x-hropedb-result": "unchanged"}).items()
    assert not set(private) & set(answer.headers)


def test_with_forward_auth_the_callers_key_goes_on_and_our_token_never(folder):
    def check_key(seen):
        is_known = "sk-mine" in str(seen.headers) or "operator" in str(seen.headers)
        seen.reply({} if is_known else {"error": {"message": "bad key"}}, 200 if is_known else 401)

    ours = {"x-hropedb-token": (token := make_token(folder))}
    with (
        upstream(check_key) as engine,
        proxied(folder, engine, forward_auth=True, engine_key="operator") as api,
    ):
        for key in (bearing("sk-mine"), {"x-api-key": "sk-mine"}):
            assert api.post(CHAT, json=ASK, headers=ours | key | {"openai-project": "p"}).is_success
            assert engine.seen[-1].headers["openai-project"] == "p"
            assert "operator" not in str(engine.seen[-1].headers)
        assert api.post(CHAT, json=ASK, headers=ours).is_success

        refused = api.post(CHAT, json=ASK, headers=ours | bearing("sk-wrong"))
        assert (refused.status_code, refused.json()["error"]["message"]) == (401, "bad key")
        with client(str(api.base_url), token) as admin:
            assert sample(admin, "replica_healthy", replica=engine.url) == 1

        for misplaced in (bearing(token), ours | bearing(token), ours | {"x-api-key": token}):
            answer = api.post(CHAT, json=ASK, headers=misplaced)
            assert answer.status_code == 401 and "X-Hropedb-Token" in answer.text
    assert len(engine.seen) == 4 and token not in str([str(seen.headers) for seen in engine.seen])


def test_no_path_leads_to_an_admin_route(folder):
    with upstream() as engine, proxied(folder, engine) as api:
        for path in ("/slots", "/v1/load_lora_adapter", "/reset_prefix_cache", "/v1/models/load"):
            assert api.post(path, json={}).status_code in (404, 405)
        for path in ("/v1/models/%2E%2E/%2E%2E/slots", "/v1/responses/%2E%2E/input_items"):
            assert api.get(path).status_code == 400
        assert not engine.seen
        assert api.get("/v1/models/org/name%3Fa=b%23c").is_success
    assert [seen.path for seen in engine.seen] == ["/v1/models/org/name%3Fa%3Db%23c"]


@pytest.mark.parametrize("route", ["chat/completions", "responses", "embeddings", "messages"])
def test_the_gateways_own_errors_have_each_apis_form(folder, route):
    mine = bearing(make_token(folder))
    with upstream(lambda seen: seen.reply({}, 502)) as engine, proxied(folder, engine) as api:
        answers = {
            "authentication_error": api.post(f"/v1/{route}", json=ASK),
            "invalid_request_error": api.post(f"/v1/{route}", content=b"{", headers=mine),
            "api_error": api.post(f"/v1/{route}", json=ASK, headers=mine),
        }
    assert [answer.status_code for answer in answers.values()] == [401, 400, 503]
    for kind, answer in answers.items():
        if route == "messages":
            assert anthropic.types.ErrorResponse.model_validate(answer.json()).error.type == kind
        assert answer.json()["error"]["message"] == answer.json()["detail"]


def test_a_broken_stream_raises_in_each_official_client(folder):
    def break_off(seen):
        seen.start(headers={"Content-Length": "999"})
        seen.wfile.write(b": begun\n\n")

    with upstream(break_off) as engine, proxied(folder, engine) as api:
        with openai.OpenAI(base_url=f"{api.base_url}/v1", api_key="none") as official:
            with pytest.raises(openai.APIError, match="mid-answer"):
                list(official.chat.completions.create(**ASK, stream=True))
            with pytest.raises(openai.APIError, match="mid-answer"):
                list(official.responses.create(model="m", input="Hi", stream=True))
        with (
            anthropic.Anthropic(base_url=str(api.base_url), api_key="none") as official,
            pytest.raises(anthropic.APIError, match="mid-answer"),
        ):
            list(official.messages.create(**ASK, max_tokens=1, stream=True))


@pytest.mark.parametrize("options", [{}, {"hropedb": {"documents": ["Tides."]}}])
def test_each_piece_of_a_stream_arrives_before_the_next_is_sent(folder, options):
    pieces = [b":\n\n", b": ping\r\n\r\n", b'data: {"choices":[]}\n\n', b"data: [DO", b"NE]\n\n"]
    heard = threading.Semaphore(0)

    def in_step(seen):
        seen.start()
        for piece in pieces:
            seen.wfile.write(piece)
            assert heard.acquire(timeout=30)

    with (
        upstream(in_step) as engine,
        proxied(folder, engine, record="traffic") as api,
        api.stream("POST", CHAT, json=ASK | options) as answer,
    ):
        got = [piece for piece in answer.iter_raw() if heard.release() is None]
    assert answer.headers["x-accel-buffering"] == "no"
    assert (b'"hropedb"' in got.pop(2)) == bool(options) and got == pieces[:2] + pieces[3:]


def test_an_open_stream_holds_none_of_the_buffer(folder):
    done = threading.Event()

    def linger(seen):
        seen.start()
        done.wait(30)

    photo = {"role": "user", "content": "x" * 200_000}
    with upstream(linger) as engine, proxied(folder, engine, buffer_bytes=1 << 20) as api:
        request = api.build_request("POST", CHAT, json=ASK | {"messages": [photo]})
        answers = [api.send(request, stream=True) for _ in range(20)]
        done.set()
    assert {answer.status_code for answer in answers} == {200}


@pytest.mark.parametrize(
    ("given", "base"),
    [
        ("/api/paas/v4", "/api/paas/v4"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/openai", "/openai"),
        ("/mounted", "/mounted/v1"),
        ("/v2/mounted", "/v2/mounted/v1"),
        ("/openai/v1", "/openai/v1"),
    ],
)
def test_an_api_may_have_any_base_path(folder, given, base):
    def only_there(seen):
        plainly(seen) if seen.path == f"{base}/chat/completions" else seen.reply({}, 404)

    with upstream(only_there) as engine, proxied(folder, engine.url + given) as api:
        assert all(api.post(CHAT, json=ASK).is_success for _ in range(3))
    assert len(engine.seen) <= 4


def test_metrics_add_up_the_engines_counts(folder):
    def stream(seen):
        seen.start()
        usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 0}
        seen.event({"type": "message_start", "message": {"id": "m", "usage": usage}})
        seen.event({"type": "content_block_delta", "index": 0, "delta": {"text": "Hi"}})
        seen.event({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 1}})
        seen.event({"type": "message_stop"})

    with upstream(stream) as engine, proxied(folder, engine) as api:
        api.post("/v1/messages", json=ASK)
        engine.answer = plainly
        api.post(CHAT, json=ASK)
        names = ("prompt_tokens_total", "cached_tokens_total", "first_token_seconds_count")
        assert [sample(api, name, replica=engine.url) for name in names] == [103, 94, 1]
        assert sample(api, "requests_total", replica=engine.url, ending="served") == 2


def test_the_order_of_a_tools_properties_stands_unless_it_keeps_changing(folder):
    def sent_order(*names):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
        api.post(CHAT, json=ASK | {"tools": [tool], "hropedb": {"tools": True}})
        return "".join(engine.seen[-1].body["tools"][0]["function"]["parameters"]["properties"])

    with upstream() as engine, proxied(folder, engine) as api:
        assert [sent_order(*order) for order in ("rab", "rab", "bra", "bra")] == [
            *("rab", "rab", "bra", "bra")
        ]
        assert {sent_order(*order) for order in ("abr", "bar", "arb", "bra")} == {"rab"}
        assert [sent_order(*"bra") for _ in range(20)][-1] == "bra"


def test_a_body_in_another_encoding_reaches_the_engine_as_utf8(folder):
    with upstream() as engine, proxied(folder, engine) as api:
        for encoding in ("utf-16", "utf-8-sig"):
            assert api.post(CHAT, content=json.dumps(ASK).encode(encoding)).is_success
    assert [json.loads(seen.content.decode()) for seen in engine.seen] == [ASK, ASK]
