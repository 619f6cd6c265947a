"""Stored transcripts against a real llama-server."""

import httpx
import pytest

import hropedb
from tests.engines.servers import counter, llama_server
from tests.engines.workloads import read_lines, report, transcripts


@pytest.fixture
def store(tmp_path):
    """The opening turns of three trials of two tasks, one of them forked."""
    runs = sorted(transcripts(), key=lambda run: run["messages"][1]["content"])
    with hropedb.connect(tmp_path / "store") as db:
        for number, run in enumerate(runs[:3] + runs[100:103]):
            db.chat(f"runs/{number}").append(run["messages"][:4])
        db.chat("runs/0").fork("retry", messages=3).append([{"role": "user", "content": "No."}])
    return tmp_path / "store"


def test_exported_transcripts_hit_as_predicted(store, tmp_path):
    with llama_server() as server:
        summary = report(
            "--store", store, "export-branches", "--engine", server.url, "-o", tmp_path / "out"
        )
        cached = 0
        for line in read_lines(tmp_path / "out"):
            body = {"prompt": line["prompt_token_ids"], "n_predict": 1}
            cached += httpx.post(f"{server.url}/completion", json=body, timeout=120).json()[
                "timings"
            ]["cache_n"]
    assert summary["requests"] == 7
    assert cached == summary["shared_length"] > 0.7 * summary["length"]


def test_a_warmed_prefix_is_found_by_an_ordinary_chat_request(store):
    with llama_server(slots=2, context=2048) as server:
        [prefix] = report("--store", store, "warm", "--engine", server.url, "--budget", 500)[
            "prefixes"
        ]
        assert (prefix["length"], len(prefix["users"])) == (500, 7)
        assert counter(server.url, "llamacpp:prompt_tokens_total") == 500

        body = {"messages": transcripts()[50]["messages"][:2], "max_tokens": 1}
        answer = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=120).json()
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 500
