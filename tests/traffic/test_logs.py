"""Every form of log gives the report that its bare bodies give, and bad input is named."""

import gzip
import json
from datetime import UTC, datetime

import pytest

import hropedb
from bench.corpus import prose
from hropedb import limits
from hropedb.traffic.explain import log as log_module
from hropedb.traffic.explain import pieces

START = 1_800_000_000
BODIES = [
    {
        "model": "m",
        "messages": [
            {"role": "system", "content": f"It is {1000 + number}.\n{prose(2000)}"},
            {"role": "user", "content": "Où?"},
        ],
    }
    for number in range(4)
]
USAGE = {"usage": {"prompt_tokens": 500, "prompt_tokens_details": {"cached_tokens": 7}}}


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def span(body, time):
    system, *turns = (
        {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]}
        for m in body["messages"]
    )
    attributes = {
        "gen_ai.request.model": {"stringValue": "m"},
        "gen_ai.system_instructions": {"stringValue": json.dumps(system["parts"])},
        "gen_ai.input.messages": {"stringValue": json.dumps(turns)},
        "gen_ai.usage.input_tokens": {"intValue": "500"},
        "gen_ai.usage.cache_read.input_tokens": {"intValue": "7"},
    }
    own = {"attributes": [{"key": key, "value": value} for key, value in attributes.items()]}
    spans = [own | {"startTimeUnixNano": str(time * 10**9)}, {"name": "GET", "attributes": []}]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


TIMED = {
    "recording": lambda body, time: {"time": time, "body": body, "response": USAGE},
    "litellm": lambda body, time: {
        **body,
        "model_parameters": {},
        "startTime": time,
        "response": USAGE,
    },
    "litellm spend": lambda body, time: {
        "messages": {},
        "startTime": iso(time),
        "proxy_server_request": json.dumps(body),
        "response": json.dumps(USAGE),
    },
    "langfuse": lambda body, time: {
        "traceId": "t",
        "type": "GENERATION",
        "model": "m",
        "input": json.dumps(body["messages"]),
        "output": "x",
        "startTime": iso(time),
        "usageDetails": {"input": 493, "input_cached_tokens": 7},
    },
    "helicone": lambda body, time: {
        "request_body": body,
        "request_created_at": iso(time),
        "response_body": USAGE,
    },
    "pair": lambda body, time: {
        "request": {"timestamp": time * 1000, "headers": {"x-api-key": "SECRET"}, "body": body},
        "response": {"body": USAGE},
    },
    "opentelemetry": span,
}
UNTIMED = {
    "openai batch": lambda body: {"custom_id": "1", "url": "/v1/chat/completions", "body": body},
    "anthropic batch": lambda body: {"custom_id": "1", "params": body},
}


def figures(report):
    causes = [(cause.cause, cause.tokens_lost) for cause in report.causes]
    return report.requests, report.prompt_tokens, report.cached_tokens, causes


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def explained(tmp_path, content):
    path = tmp_path / "log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return hropedb.explain(path)


@pytest.mark.parametrize("form", TIMED)
def test_logs_with_times_and_usage(form, tmp_path):
    newest_first = [TIMED[form](body, START + n) for n, body in enumerate(BODIES)][::-1]
    report = explained(tmp_path, lines(newest_first))
    assert figures(report) == figures(hropedb.explain(BODIES))
    assert (report.reported_cached_tokens, report.request(0).time) == (28, START)
    assert report.request(0).origin.endswith("log:4")
    assert "SECRET" not in json.dumps(report.to_json())


@pytest.mark.parametrize(
    "content",
    [
        *(lines(map(wrap, BODIES)) for wrap in UNTIMED.values()),
        gzip.compress(lines(BODIES).encode()),
        json.dumps(BODIES, indent=2, ensure_ascii=False).encode("utf-16"),
        json.dumps({"requests": list(map(UNTIMED["anthropic batch"], BODIES))}),
    ],
    ids=range(5),
)
def test_files_without_times(content, tmp_path):
    report = explained(tmp_path, content)
    assert figures(report) == figures(hropedb.explain(BODIES))
    assert (report.reported_cached_tokens, report.notes) == (None, [])


def test_bad_lines_are_named_counted_and_skipped(tmp_path):
    bad = '{"messages": [{"role": "us\n{"messages": [3]}\n'
    report = explained(tmp_path, lines(BODIES[:2]) + bad + lines(BODIES[2:]))
    assert (figures(report), report.skipped) == (figures(hropedb.explain(BODIES)), 2)
    assert "log:3: malformed JSON" in report.notes[0]
    assert "log:4: messages[0] must be an object" in report.notes[1]


@pytest.mark.parametrize("content", ["", "a,b\n1,2\n", '{"id": 1, "chunks": []}\n', "x\n" * 2000])
def test_another_kind_of_file_is_refused(content, tmp_path):
    with pytest.raises(hropedb.InvalidInputError, match="is no log of requests"):
        explained(tmp_path, content)


def test_strings_that_were_cut_short_are_said_to_be():
    cut = {"prompt": "Dear... (litellm_truncated skipped 9000 chars) ...regards"}
    (note,) = hropedb.explain([cut, *BODIES]).notes
    assert note.startswith("1 of the requests hold text that the logger cut short")


@pytest.mark.parametrize(
    ("module", "name"), [(log_module, "REQUESTS_PER_LOG"), (pieces, "DISTINCT_LOG_CHARACTERS")]
)
def test_the_limits_requests_per_log_and_distinct_log_characters(module, name, monkeypatch):
    monkeypatch.setattr(module, name, getattr(limits, name)._replace(most=3))
    with pytest.raises(hropedb.LimitError, match=name.lower()):
        hropedb.explain(BODIES)
