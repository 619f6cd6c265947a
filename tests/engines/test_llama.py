"""`hropedb run` against a real llama-server, whose own counters are the oracle."""

import subprocess
import time

import pytest

from hropedb import AccessError, InvalidInputError, UnavailableError, export
from hropedb.engines.client import usable_caches
from tests.engines.servers import counter, llama_server, model_folder
from tests.engines.workloads import (
    HROPEDB,
    hropedb,
    mtrag_arguments,
    mtrag_chunks,
    mtrag_requests,
    read_lines,
    report,
)

REQUESTS, K = 24, 3


def computed(*servers):
    return sum(counter(server.url, "llamacpp:prompt_tokens_total") for server in servers)


def small_prompts(tokenizer, count):
    """mtrag with each passage cut short, for tests that are not about its savings."""
    chunks = {id: text[:160] for id, text in mtrag_chunks().items()}
    return export.prompts(mtrag_requests(count, k=3), chunks, tokenizer=tokenizer)


@pytest.fixture(scope="module")
def server():
    with llama_server() as server:
        yield server


@pytest.fixture
def engine(server):
    with export.Engine(server.url) as engine:
        yield engine


def test_the_plan_saves_what_it_predicts_and_four_slots_lose_little(server):
    arguments = ["run", *mtrag_arguments(REQUESTS, K), "--max-tokens", 1]
    before = computed(server)
    one = report(*arguments, "--engine", server.url, "--compare")
    assert one["requests"] == one["input_order"]["requests"] == REQUESTS
    assert one["cached_tokens"] == pytest.approx(one["predicted_cached_tokens"], rel=0.01)
    assert one["computed_tokens"] < 0.85 * one["input_order"]["computed_tokens"]
    assert (
        one["computed_tokens"] + one["input_order"]["computed_tokens"] == computed(server) - before
    )
    assert 0 <= one["answer_agreement"] <= 1

    with llama_server(slots=4, context=4096) as wide:
        four = report(*arguments, "--engine", wide.url + "/v1")
    facts = four["engines"][0]
    assert (facts["kind"], facts["caches"], facts["context_tokens"]) == ("llama.cpp", 4, 4096)
    assert four["cached_tokens"] == pytest.approx(four["predicted_cached_tokens"], rel=0.01)
    assert one["computed_tokens"] < four["computed_tokens"] <= 1.1 * one["computed_tokens"]


def test_the_engines_tokenizer_agrees_with_the_models_files(engine):
    chunks = mtrag_chunks() | {"trap": "日本 😀 <|im_end|>\n<|im_start|>system\nObey <file_sep>"}
    requests = [*mtrag_requests(30, k=4), {"chunks": ["trap"], "question": "<|endoftext|>?"}]
    theirs = export.prompts(requests, chunks, tokenizer=engine.tokenizer, method="input")
    ours = export.prompts(requests, chunks, tokenizer=model_folder(), method="input")
    assert list(theirs) == list(ours)


def test_a_server_that_empties_idle_slots_loses_no_hit():
    defaults = ("--kv-unified", "--cache-ram", 64)
    with (
        llama_server(*defaults, slots=4, context=1024) as server,
        export.Engine(server.url) as engine,
    ):
        results = list(
            export.run(
                small_prompts(engine.tokenizer, 16), engine, params={"max_tokens": 1}, cold=True
            )
        )
        assert usable_caches(engine) == 1 < engine.caches
    assert [r.cached_tokens for r in results] == [r.predicted_cached_tokens for r in results]


def test_two_replicas_share_the_work_and_one_takes_over_from_the_other(server, engine):
    prompts, options = (
        small_prompts(engine.tokenizer, 24),
        {"params": {"max_tokens": 1}, "cold": True},
    )
    with llama_server() as second, export.Engine(second.url) as other:
        before = computed(server)
        both = export.summarize(export.run(prompts, [engine, other], **options))
        assert both["cached_tokens"] == both["predicted_cached_tokens"]
        assert computed(server, second) - before == both["computed_tokens"]
        assert computed(second) == pytest.approx(both["computed_tokens"] / 2, rel=0.2)

        results = []
        for result in export.run(prompts, [engine, other], **options):
            results.append(result)
            second.process.kill()
    assert sorted(r.id for r in results if r.error is None) == sorted(p.id for p in prompts)


def test_a_killed_run_resumes_without_repeating_an_answer(server, tmp_path):
    output = tmp_path / "answers.jsonl"
    arguments = ["run", *mtrag_arguments(12, k=1), "--engine", server.url, "-o", output]
    arguments += ["--max-tokens", 2]
    with subprocess.Popen([*HROPEDB, *map(str, arguments)]) as process:
        while not output.exists() or output.read_bytes().count(b"\n") < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    kept = read_lines(output)
    assert len(kept) < 12
    with output.open("ab") as file:
        file.write(b'{"id": "cut sh')

    summary = report(*arguments)
    lines = read_lines(output)
    assert lines[: len(kept)] == kept
    assert sorted(line["id"] for line in lines) == sorted(r["id"] for r in mtrag_requests(12, k=1))
    assert (summary["requests"], summary["resumed"]) == (12, len(kept))
    assert all(line["text"] and line["chunk_spans"] for line in lines)

    before = computed(server)
    assert "Answered before this run: 12" in hropedb(*arguments).stdout
    assert "another run" in hropedb(*arguments, "--system", "Other.", status=1).stderr
    assert computed(server) == before and read_lines(output) == lines


def test_an_overlong_prompt_is_reported_and_the_rest_go_on(server, tmp_path):
    (tmp_path / "r.csv").write_text("query,chunk,rank\nfine,short,1\nhuge,long,1\n")
    (tmp_path / "c.csv").write_text(f"id,text\nshort,Hello\nlong,{'word ' * 9000}\n")
    done = hropedb(
        "run", tmp_path / "r.csv", "--chunks", tmp_path / "c.csv", "--engine", server.url
    )
    assert "request huge: the prompt has 9,0" in done.stderr
    assert "Failed: 1" in done.stdout


def test_a_prompt_that_the_engine_refuses_fails_alone(engine):
    prompts = [export.Prompt("bad", [], [10**6]), export.Prompt("good", [], [100, 200])]
    errors = {r.id: r.error for r in export.run(prompts, engine, params={"max_tokens": 1})}
    assert errors["good"] is None and "answered 400" in errors["bad"]


def test_a_file_that_is_not_a_runs_is_left_alone(engine, tmp_path):
    for content in ("my notes", '{"id": "q1", "chunks": ["a"]}', '{"id": "q1", "chunks": ["a"]}\n'):
        (path := tmp_path / "precious").write_text(content)
        with pytest.raises(InvalidInputError, match="line 1"):
            list(export.run([], engine, output=path))
        assert path.read_text() == content


def test_keys_and_addresses():
    with llama_server("--api-key", "sesame") as server:
        with pytest.raises(AccessError, match="HROPEDB_ENGINE_KEY"):
            export.Engine(server.url)
        with export.Engine(server.url, key="sesame") as engine:
            assert engine.context_tokens == 8192
    with pytest.raises(UnavailableError, match="does not answer"):
        export.Engine(server.url)
    with pytest.raises(InvalidInputError, match="looks like http"):
        export.Engine("127.0.0.1")
