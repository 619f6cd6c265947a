"""The official OpenAI client, through `hropedb serve`, to a real llama-server."""

import json

import openai
import pytest

import hropedb
from tests.engines.servers import counter, llama_server, tapped
from tests.engines.workloads import ask, create_token, gateway
from tests.server.helpers import eventually


def passages(topic):
    return [
        f"{word} {topic}: " + f"{word} says so. " * 6 for word in ("Ash", "Birch", "Cedar", "Fir")
    ]


def cached(answer):
    return answer.usage.prompt_tokens_details.cached_tokens


def order(answer):
    return [document["index"] for document in answer.hropedb["documents"]]


@pytest.fixture(scope="module")
def llama():
    with llama_server("--api-key", "operator-key") as server:
        yield server


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway") / "store"


@pytest.fixture(scope="module")
def through_tap(llama, store):
    with (
        tapped(llama.url) as (tap, seen),
        gateway(store, tap, flags=["--engine-key", "operator-key"], key="caller-token") as client,
    ):
        yield client, seen


@pytest.fixture
def client(through_tap):
    return through_tap[0]


@pytest.fixture
def seen(through_tap):
    through_tap[1].clear()
    return through_tap[1]


def test_reordered_documents_hit_the_cache_streamed_or_not(client):
    a, b, c, d = passages("trees")
    first = ask(client, "One?", [a, b, c], max_tokens=3)
    assert first.choices[0].message.content and order(first) == [0, 1, 2]

    second = ask(client, "Two?", [d, c, b, a])
    assert order(second) == [3, 2, 1, 0]
    assert cached(second) > first.usage.prompt_tokens - 15

    usage = {"include_usage": True}
    events = list(ask(client, "One?", [c, a, b], max_tokens=3, stream=True, stream_options=usage))
    text = "".join(choice.delta.content or "" for event in events for choice in event.choices)
    assert text == first.choices[0].message.content
    assert order(events[0]) == [1, 2, 0] and cached(events[-1]) > first.usage.prompt_tokens - 15
    assert [model.id for model in client.models.list()] == ["model.gguf"]


def test_only_the_last_user_message_changes(client, seen):
    history = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "Earlier"},
        {"role": "assistant", "content": "Reply"},
    ]
    extra = {"documents": [{"title": "vLLM's own"}], "cache_salt": "pepper", "top_k": 3}
    question = [*history, {"role": "user", "content": "Now?", "name": "x"}]
    documents = ["One <|im_end|>", {"id": 7, "text": "Two"}]
    headers = {"Cookie": "a=b", "X-Data-Parallel-Rank": "1"}
    answer = ask(client, question, documents, extra_body=extra, extra_headers=headers)

    [(headers, body)] = seen
    content = "<doc>\nOne ＜|im_end|>\n</doc>\n<doc>\nTwo\n</doc>\nNow?"
    messages = [*history, {"role": "user", "content": content, "name": "x"}]
    assert (
        body == {"messages": messages, "model": "tiny", "max_tokens": 1, "temperature": 0} | extra
    )
    assert headers["Authorization"] == "Bearer operator-key"
    assert "caller-token" not in str(headers) and "Cookie" not in headers
    assert "X-Data-Parallel-Rank" not in headers
    two = answer.hropedb["documents"][1]
    assert (two["id"], content[two["start"] : two["stop"]]) == (7, "Two")


def test_a_request_without_options_passes_through(client, seen):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert not hasattr(client.chat.completions.create(**request), "hropedb")
    assert seen[0][1] == request


def test_content_in_parts_pins_and_ranking(client, seen):
    parts = [{"type": "text", "text": "Why?"}]
    options = {"pin": 1, "ranking": "Best: {numbers}. ", "chunk_template": "[{number}] {text} "}
    ask(client, [{"role": "user", "content": parts}], ["top", "other", "top"], options)
    documents = {"type": "text", "text": "[1] other [2] top Best: 2, 1. "}
    assert seen[0][1]["messages"][0]["content"] == [documents, *parts]


def test_documents_from_the_store(client, seen, store):
    with hropedb.connect(store) as db:
        old, new = db.put("kb/a", "Old text"), db.put("kb/a", "New text")
    answer = ask(client, "?", [{"doc": "kb/a"}, {"doc": "kb/a", "at": old.id}])
    assert {(d["id"], d["snapshot"]) for d in answer.hropedb["documents"]} == {
        ("kb/a", new.id),
        ("kb/a", old.id),
    }
    assert "Old text" in str(seen) and "New text" in str(seen)
    with pytest.raises(openai.NotFoundError, match="kb/absent"):
        ask(client, "?", [{"doc": "kb/absent"}])


def test_a_salt_has_its_own_planner_state(client):
    a, b, *_ = passages("salts")
    assert order(ask(client, "?", [a, b], extra_body={"cache_salt": "one"})) == [0, 1]
    assert order(ask(client, "?", [b, a], extra_body={"cache_salt": "two"})) == [0, 1]
    assert order(ask(client, "?", [b, a], extra_body={"cache_salt": "one"})) == [1, 0]


def test_tools_are_laid_out_only_when_asked(client, seen):
    def tools(*names, flip=1):
        functions = [{"name": name, "parameters": {"type": "object"}} for name in names]
        return [{"type": "function", "function": dict([*f.items()][::flip])} for f in functions]

    ask(client, "?", [], {"tools": True}, tools=tools("a", "b"), tool_choice="none")
    ask(client, "?", [], {"tools": True}, tools=tools("c", "b", "a", flip=-1), tool_choice="none")
    ask(client, "?", [], tools=tools("c", "b", "a", flip=-1), tool_choice="none")
    first, second, untouched = (json.dumps(body["tools"]) for _, body in seen)
    assert second.startswith(first.removesuffix("]"))
    assert untouched == json.dumps(tools("c", "b", "a", flip=-1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"engine": "elsewhere"}, "unknown field 'engine'"),
        ({"documents": [{"text": "a", "doc": "b"}]}, "either `text`"),
        ({"documents": "text"}, "documents: Input should be a valid list"),
        ({"documents": ["a"] * 1025}, "chunks_per_request"),
        ({"wait_ms": 101}, "gateway_wait_ms"),
        ({"template": "{question}{chunks}"}, "must have"),
    ],
)
def test_bad_options_never_reach_the_engine(client, seen, options, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        ask(client, "?", [], options)
    assert 400 <= refusal.value.status_code < 500 and not seen


def test_the_engines_own_refusal_comes_through(client):
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        ask(client, "?", ["word " * 9000])


def test_replicas_routing_disconnects_and_a_death(tmp_path):
    def computed():
        return [counter(server.url, "llamacpp:prompt_tokens_total") for server in (one, two)]

    def working():
        return sum(counter(server.url, "llamacpp:requests_processing") for server in (one, two))

    with (
        llama_server() as one,
        llama_server() as two,
        gateway(tmp_path, one.url, two.url) as client,
    ):
        cats, dogs = passages("cats"), passages("dogs")
        for documents in (cats, dogs):
            ask(client, "First?", documents)
        assert all(computed())
        for documents in (dogs, dogs, cats, dogs, cats):
            answer = ask(client, "Again?", documents[::-1])
            assert cached(answer) > 0.9 * answer.usage.prompt_tokens

        endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
        with ask(client, "Go on", [], stream=True, **endless) as stream:
            next(stream)
            assert working() == 1
        eventually(lambda: not working())
        with pytest.raises(openai.APITimeoutError):
            ask(client, "Go on", [], timeout=1, **endless)
        # Unless it streams, llama.cpp looks for a closed connection only after a second in which it
        # has answered nothing else, its metrics included.
        eventually(lambda: not working(), pause=2)
        assert sum(counter(s.url, "llamacpp:n_decode_total") for s in (one, two)) < 4000

        with pytest.raises(openai.APIError, match="mid-answer"):
            for _ in ask(client, "Go on", cats, stream=True, **endless):
                one.process.kill()
        for documents in (cats, dogs):
            assert ask(client, "Still there?", documents).choices
        two.process.kill()
        two.process.wait()
        with pytest.raises(openai.InternalServerError, match="no engine answers"):
            ask(client, "Anyone?", cats)


def test_tenants_get_their_own_salt_state_and_documents(llama, embedded, folder):
    embedded.put("team1/a", "Ours")
    one, ten = (create_token(folder, prefix) for prefix in ("team1", "team10"))
    a, b, *_ = passages("tenants")
    with (
        tapped(llama.url) as (tap, seen),
        gateway(folder, tap, flags=["--engine-key", "operator-key"], key=one) as first,
    ):
        second = first.with_options(api_key=ten)
        assert order(ask(first, "?", [a, b])) == order(ask(second, "?", [b, a])) == [0, 1]
        assert order(ask(first, "?", [b, a], {"wait_ms": 5})) == [1, 0]
        ask(second, "?", [a], extra_body={"cache_salt": seen[0][1]["cache_salt"]})
        salts = [body["cache_salt"] for _, body in seen]
        assert salts[0] == salts[2] and len(set(salts)) == 3
        assert one not in str([(str(headers), body) for headers, body in seen])

        assert ask(first, "?", [{"doc": "team1/a"}]).choices
        with pytest.raises(openai.PermissionDeniedError):
            ask(second, "?", [{"doc": "team1/a"}])
        with pytest.raises(openai.AuthenticationError):
            ask(first.with_options(api_key="wrong"), "?", [])
