"""SGLang does not run without a GPU, so this stands in for it, as its 1.0.1 source reads.

It shows that the runner speaks that dialect and sends leaders first. It says nothing of SGLang.
"""

import json
import threading
import time
from uuid import UUID

import pytest

from hropedb import InvalidInputError, export
from tests.engines.servers import answering, model_folder
from tests.engines.workloads import (
    common_length,
    hropedb,
    mtrag_arguments,
    mtrag_chunks,
    mtrag_requests,
)


class StandIn:
    """Shares only what it has finished computing, in whole pages, and apart for each rank."""

    def __init__(self, reports=True, refusals=(), owner="sglang"):
        self.reports, self.refusals, self.owner = reports, list(refusals), owner
        self.held = {"0": [], "1": [], None: []}
        self.running = self.most_running = 0
        self.lock = threading.Lock()

    def __call__(self, path, headers, body):
        if path == "/v1/models":
            return 200, {}, {"data": [{"id": "m", "owned_by": self.owner, "max_model_len": 4096}]}
        if path == "/server_info":
            info = {"page_size": 16, "dp_size": 2, "max_total_num_tokens": 10**6}
            info["enable_cache_report"] = self.reports
            return 200, {}, info | {"tokenizer_path": str(model_folder())}
        ids, held = body["prompt"], self.held[headers["X-Data-Parallel-Rank"]]
        if len(ids) + body["max_tokens"] > 4096:
            return 400, {}, {"object": "error", "message": "too long", "code": 400}
        with self.lock:
            if self.refusals:
                return self.refusals.pop()
            shared = max([0, *(common_length(ids, other) for other in held)])
            self.running += 1
            self.most_running = max(self.running, self.most_running)
        time.sleep(0.03)
        with self.lock:
            held.append(ids)
            self.running -= 1
        count = min(shared, len(ids) - 1) // 16 * 16
        is_left_out = not self.reports or (self.owner == "sglang" and count == 0)
        cached = None if is_left_out else {"cached_tokens": count}
        events = [
            {"choices": [{"text": "one\u2028two", "finish_reason": "stop"}]},
            {"choices": [], "usage": {"prompt_tokens_details": cached}},
        ]
        lines = [*(json.dumps(event, ensure_ascii=False) for event in events), "[DONE]"]
        return 200, {}, "".join(f"data: {line}\n\n" for line in lines).encode()


def test_leaders_go_first_and_the_engine_stays_busy():
    with answering(sglang := StandIn()) as url, export.Engine(url) as engine:
        assert (engine.kind, engine.block_tokens, engine.caches) == ("SGLang", 16, 2)
        prompts = export.prompts(
            mtrag_requests(80, k=4), mtrag_chunks(), tokenizer=engine.tokenizer
        )
        results = list(export.run(prompts, engine, params={"max_tokens": 4000}))
    summary = export.summarize(results)
    assert summary["requests"] == 80 and results[0].text == "one\u2028two"
    assert summary["cached_tokens"] == summary["predicted_cached_tokens"] > 0
    assert sglang.most_running > 4 and sglang.held["0"] and sglang.held["1"]


def test_attention_ranks_count_and_a_small_cache_limits_the_prompt():
    def answer(path, headers, body):
        if path == "/server_info":
            sizes = {"max_req_input_len": 94, "max_req_len": 100}
            return 200, {}, {"dp_size": 1, "attn_dp_size": 2} | sizes
        if body:
            assert len(body["prompt"]) <= 94 and len(body["prompt"]) + body["max_tokens"] <= 100
        return sglang(path, headers, body)

    sglang = StandIn()
    prompts = [export.Prompt(str(length), [], [length] * length) for length in (90, 94, 95)]
    with answering(answer) as url, export.Engine(url) as engine:
        failed = [result.id for result in export.run(prompts, engine) if result.error]
    assert failed == ["95"] and sglang.held["0"] and sglang.held["1"]


def test_a_busy_engine_is_asked_again():
    busy = {"object": "error", "message": "The request queue is full.", "code": 503}
    in_stream = f"data: {json.dumps({'error': busy})}\n\n".encode()
    refusals = [(429, {"Retry-After": "0"}, b"slow down"), (503, {}, busy), (200, {}, in_stream)]
    with answering(sglang := StandIn(refusals=refusals)) as url, export.Engine(url) as engine:
        [result] = export.run([export.Prompt("q", [], [1, 2, 3])], engine)
    assert result.error is None and not sglang.refusals


@pytest.mark.parametrize("value", [float("nan"), {1, 2}], ids=["nan", "set"])
def test_parameters_must_be_json(value):
    with (
        answering(StandIn()) as url,
        export.Engine(url) as engine,
        pytest.raises(InvalidInputError, match="not JSON"),
    ):
        list(export.run([export.Prompt("q", [], [1, 2, 3])], engine, params={"seed": value}))


def test_any_chunk_id_can_be_recorded(tmp_path):
    prompt = export.Prompt("q", [], [1, 2, 3], [export.ChunkSpan(UUID(int=7), 0, 2)])
    with answering(StandIn()) as url, export.Engine(url) as engine:
        list(export.run([prompt], engine, output=tmp_path / "out"))
    assert json.loads((tmp_path / "out").read_text())["chunk_spans"][0]["id"] == str(UUID(int=7))


def test_a_missing_count_is_never_shown_as_zero():
    with answering(StandIn(reports=False)) as url:
        table = hropedb("run", *mtrag_arguments(3, k=1), "--engine", url)
        summary = hropedb("run", *mtrag_arguments(3, k=1), "--engine", url, "--json")
    assert "reports no cached tokens; start it with --enable-cache-report" in table.stderr
    assert table.stdout.count("unknown") == 2
    assert json.loads(summary.stdout)["cached_tokens"] is None


def test_an_unknown_engine_gets_no_prediction_and_needs_a_tokenizer():
    with answering(StandIn(owner="someone")) as url, export.Engine(url) as engine:
        [result] = export.run([export.Prompt("q", [], [1, 2, 3])], engine)
        assert (result.predicted_cached_tokens, result.cached_tokens) == (None, 0)
        with pytest.raises(InvalidInputError, match="--tokenizer"):
            engine.tokenizer  # noqa: B018
