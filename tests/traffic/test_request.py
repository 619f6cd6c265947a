"""The one model of a request, and usage, for each API."""

import copy

import pytest

from hropedb.errors import InvalidInputError
from hropedb.traffic.request import Request, replaced, value_at
from hropedb.traffic.usage import Usage, usage_of

MARK = {"type": "ephemeral"}
CHAT = {
    "model": "gpt-5",
    "user": "ann",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "What is this?"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {}}]},
        {"role": "tool", "tool_call_id": "1", "content": "a cat"},
    ],
    "tools": [{"type": "function", "function": {"name": "look"}}],
    "prompt_cache_key": "k",
}
MESSAGES = {
    "model": "claude-sonnet-4-5",
    "metadata": {"user_id": "bo"},
    "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "input": {}}]},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}],
                    "cache_control": MARK,
                }
            ],
        },
    ],
    "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;\nBe brief."}],
    "tools": [{"name": "look", "input_schema": {}, "cache_control": MARK}],
    "tool_choice": {"type": "any"},
}
RESPONSES = {
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "a cat"},
    ],
    "instructions": "Be brief.",
    "reasoning": {"effort": "low"},
}


@pytest.mark.parametrize(
    ("body", "api", "parts"),
    [
        (
            CHAT,
            "chat",
            "tools[0] tool, messages[0].content text, messages[1].content[0].text text, "
            "messages[1].content[1] media, messages[2].tool_calls[0] tool_call, "
            "messages[3].content tool_result",
        ),
        (
            MESSAGES,
            "messages",
            "tools[0] tool, system[0].text text, messages[0].content[0] tool_call, "
            "messages[1].content[0].content[0].text tool_result, "
            "messages[1].content[0].content[1].text tool_result",
        ),
        (
            RESPONSES,
            "responses",
            "instructions text, input[0].content[0].text text, input[1] tool_call, "
            "input[2].output tool_result",
        ),
        ({"input": "Hi"}, "responses", "input text"),
        ({"prompt": "Once"}, "completions", "prompt text"),
        ({"prompt": [[1, 2], [3]]}, "completions", "prompt[0] tokens, prompt[1] tokens"),
    ],
)
def test_parts_come_in_the_order_of_rendering(body, api, parts):
    request = Request(body)
    assert request.api == api
    assert ", ".join(f"{part.place} {part.kind}" for part in request.parts) == parts
    assert all(value_at(body, part.path) is part.value for part in request.parts)


def test_the_url_decides_where_the_shape_fits_two_apis():
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert Request(body).api == "chat"
    assert Request(body, "https://example.com/v1/messages?beta=true").api == "messages"


def test_marks_settings_and_user():
    request = Request(MESSAGES)
    assert request.marks == [(0, MARK), (4, MARK)]
    assert [part.text for part in request.parts[:2]] == [
        '{"name": "look", "input_schema": {}}',
        "Be brief.",
    ]
    assert [(s.name, s.section) for s in request.settings] == [
        ("model", "tools"),
        ("tool_choice", "messages"),
    ]
    assert (request.user, Request(CHAT).user, Request(RESPONSES).user) == ("bo", "ann", None)
    assert Request(RESPONSES).settings == [("reasoning.effort", "low", "tools")]


def test_replacing_leaves_the_body_alone():
    before = copy.deepcopy(CHAT)
    parts = Request(CHAT).parts
    changed = replaced(CHAT, {parts[1].path: "A", parts[2].path: "B"})
    assert before == CHAT
    assert [part.value for part in Request(changed).parts[1:3]] == ["A", "B"]
    assert changed["tools"] is CHAT["tools"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "no request"),
        ({"model": "m"}, "no request"),
        ({"messages": [1]}, r"messages\[0\] must be an object"),
        ({"messages": [{"content": "x"}]}, r"messages\[0\].role must be a string"),
        ({"messages": [{"role": "user", "content": 1}]}, "content must be text or a list"),
        ({"messages": [], "tools": "x"}, "tools must be a list"),
        ({"prompt": [1, "x"]}, "prompt must be text or token ids"),
    ],
)
def test_a_wrong_shape_is_named(body, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Request(body)


@pytest.mark.parametrize(
    "response",
    [
        {"usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 90}}},
        {"usage": {"prompt_tokens": 100}, "timings": {"cache_n": 90}},
        {
            "response": {
                "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 90}}
            }
        },
        {"message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}}},
        {"prompt_tokens": 100, "cache_read_input_tokens": 90},
    ],
)
def test_usage_counts_the_whole_prompt(response):
    assert usage_of(response) == Usage(100, 90)


def test_no_usage():
    assert [usage_of(each) for each in (None, [], {"usage": {"output_tokens": 3}})] == [None] * 3


def test_tool_calls_count_in_a_message_that_has_no_content():
    message = {"role": "assistant", "tool_calls": [{"function": {"name": "look_up"}}]}
    assert [part.kind for part in Request({"messages": [message]}).parts] == ["tool_call"]
