"""The official openai and anthropic clients on every route, through the gateway, to llama.cpp."""

import json

import anthropic
import openai
import pytest

from tests.engines.servers import llama_server
from tests.engines.workloads import hropedb
from tests.server.helpers import client, eventually, make_token, served

pytestmark = pytest.mark.slow

ASKED = [{"role": "user", "content": "What moves the sea?"}]
EXACT = {"model": "tiny", "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def llama():
    with llama_server("--api-key", "operator", "--embeddings", "--pooling", "mean") as server:
        yield server


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("clients") / "store"


@pytest.fixture(scope="module")
def access(llama, store):
    """The gateway's address, and a tenant's token."""
    token = make_token(store, "read", "team")
    flags = ("--engine", llama.url, "--engine-key", "operator", "--record", "traffic")
    with served(store, *flags) as server:
        yield server.url, token


@pytest.fixture
def gpt(access):
    with openai.OpenAI(base_url=f"{access[0]}/v1", api_key=access[1], max_retries=0) as official:
        yield official


@pytest.fixture
def claude(access):
    with anthropic.Anthropic(base_url=access[0], api_key=access[1], max_retries=0) as official:
        yield official


def recorded(access, id):
    """The answer with that id, as the gateway put it together, and its usage."""

    def find():
        for summary in api.get("/v1/traffic", params={"limit": 3}).json()["items"]:
            exchange = api.get("/v1/traffic/exchange", params={"id": summary["id"]}).json()
            if id in exchange["response"]:
                return json.loads(exchange["response"]), summary["usage"]
        return None

    with client(*access) as api:
        return eventually(find, 30)


def test_chat_completions(gpt, access):
    whole = gpt.chat.completions.create(messages=ASKED, max_tokens=4, **EXACT)
    chunks = list(gpt.chat.completions.create(messages=ASKED, max_tokens=4, stream=True, **EXACT))
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert text == whole.choices[0].message.content != ""
    answer, usage = recorded(access, chunks[0].id)
    [choice] = openai.types.chat.ChatCompletion.model_validate(answer).choices
    assert choice == whole.choices[0]
    assert usage["cached_tokens"] + 1 == usage["prompt_tokens"] == whole.usage.prompt_tokens


def test_completions(gpt, access):
    whole = gpt.completions.create(prompt="The sea", max_tokens=4, **EXACT)
    chunks = list(gpt.completions.create(prompt="The sea", max_tokens=4, stream=True, **EXACT))
    text = "".join(choice.text for chunk in chunks for choice in chunk.choices)
    assert text == whole.choices[0].text == recorded(access, chunks[0].id)[0]["choices"][0]["text"]


def test_responses(gpt, access):
    whole = gpt.responses.create(input=ASKED, max_output_tokens=4, **EXACT)
    events = list(gpt.responses.create(input=ASKED, max_output_tokens=4, stream=True, **EXACT))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == whole.output_text == events[-1].response.output_text != ""
    answer, usage = recorded(access, events[-1].response.id)
    assert answer["output"][0]["content"][0]["text"] == text
    assert usage["prompt_tokens"] == whole.usage.input_tokens

    with pytest.raises(openai.BadRequestError, match="does not support"):  # llama.cpp's own words
        gpt.responses.create(input="And?", previous_response_id=whole.id, **EXACT)
    with pytest.raises(openai.BadRequestError) as refusal:
        gpt.responses.create(input="And?", previous_response_id="resp_unknown", **EXACT)
    assert refusal.value.code == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError, match="File Not Found"):
        gpt.responses.retrieve(whole.id)


def test_messages_and_their_token_count(claude, access):
    whole = claude.messages.create(messages=ASKED, max_tokens=4, **EXACT)
    with claude.messages.stream(messages=ASKED, max_tokens=4, **EXACT) as stream:
        streamed = stream.get_final_message()
    assert streamed.content[0].text == whole.content[0].text != ""
    answer, usage = recorded(access, streamed.id)
    kept = anthropic.types.Message.model_validate(answer)
    assert (kept.content, kept.stop_reason) == (whole.content, whole.stop_reason)
    assert kept.usage == streamed.usage
    for messages in (claude.messages, claude.beta.messages):
        count = messages.count_tokens(model="tiny", messages=ASKED)
        assert count.input_tokens == usage["prompt_tokens"]


def test_embeddings(gpt, llama):
    with openai.OpenAI(base_url=f"{llama.url}/v1", api_key="operator") as direct:
        expected = direct.embeddings.create(model="tiny", input=["sea", "moon"])
    answer = gpt.embeddings.create(model="tiny", input=["sea", "moon"])
    assert answer.data[1].embedding == pytest.approx(expected.data[1].embedding, abs=1e-4)


def test_models(gpt, claude):
    for official, absent in ((gpt, openai.NotFoundError), (claude, anthropic.NotFoundError)):
        assert [model.id for model in official.models.list()] == ["model.gguf"]
        assert official.models.retrieve("model.gguf").id == "model.gguf"
        with pytest.raises(absent, match="no model 'org/other'"):
            official.models.retrieve("org/other")


def test_each_client_sends_its_own_key_with_forward_auth(llama, folder):
    ours = {"default_headers": {"X-Hropedb-Token": make_token(folder)}, "max_retries": 0}
    with (
        served(folder, "--engine", llama.url, "--forward-auth", "--record", "traffic") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="operator", **ours) as gpt,
        anthropic.Anthropic(base_url=server.url, api_key="operator", **ours) as claude,
    ):
        assert gpt.chat.completions.create(messages=ASKED, max_tokens=1, **EXACT).choices
        assert claude.messages.create(messages=ASKED, max_tokens=1, **EXACT).content
        with pytest.raises(anthropic.AuthenticationError, match="Invalid API Key"):
            claude.with_options(api_key="wrong").messages.create(
                messages=ASKED, max_tokens=1, **EXACT
            )
    log = hropedb("--store", folder, "traffic", "export", "-o", "-").stdout
    assert log.count("\n") == 3 and "operator" not in log
