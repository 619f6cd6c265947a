import json
import random
import re
from itertools import pairwise

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from hropedb import InvalidInputError, LimitError, export
from hropedb.export import formats
from hropedb.export.breakpoints import choose_marks
from hropedb.limits import Limit
from tests.engines.servers import model_folder
from tests.engines.workloads import (
    common_length,
    hropedb,
    mtrag_arguments,
    mtrag_chunks,
    mtrag_requests,
    read_lines,
    report,
)


@pytest.fixture(scope="module")
def prompts(tokenizer):
    return export.prompts(
        mtrag_requests(150, k=8), mtrag_chunks(), tokenizer=tokenizer, system="Hi."
    )


def billed(requests, min_tokens):
    """Anthropic's documented rules, over lists of (block, tokens, is marked)."""
    stored, total = set(), 0.0
    for blocks in requests:
        marks = [i + 1 for i, (*_, marked) in enumerate(blocks) if marked]
        names = [name for name, *_ in blocks]

        def tokens(end, blocks=blocks):
            return sum(size for _, size, _ in blocks[:end])

        looked_at = [end for mark in marks for end in range(max(mark - 19, 1), mark + 1)]
        read = max((end for end in looked_at if tuple(names[:end]) in stored), default=0)
        writes = [mark for mark in marks if mark > read and tokens(mark) >= min_tokens]
        stored.update(tuple(names[:mark]) for mark in writes)
        cached = tokens(max(writes, default=read))
        total += 0.1 * tokens(read) + 1.25 * (cached - tokens(read)) + tokens(None) - cached
    return total


def test_tokens_are_written_in_serving_order_with_a_manifest(prompts, tmp_path):
    assert export.write(prompts, tmp_path / "out.jsonl") == [tmp_path / "out.jsonl"]
    lines = read_lines(tmp_path / "out.jsonl")
    assert lines == [{"id": p.id, "prompt_token_ids": p.token_ids} for p in prompts]
    [manifest] = read_lines(tmp_path / "out.jsonl.manifest.json")
    assert manifest["prompts"][3]["chunk_spans"] == [s._asdict() for s in prompts[3].chunk_spans]

    ids = [line["prompt_token_ids"] for line in lines]
    one_slot = sum(common_length(*pair) for pair in pairwise(ids))
    ids.sort()
    unbounded = sum(common_length(*pair) for pair in pairwise(ids))
    assert one_slot > 0.99 * unbounded


@pytest.mark.parametrize("breakpoints", [False, True])
def test_an_openai_batch_fits_the_official_clients_types(prompts, tmp_path, breakpoints):
    format = export.FileFormat("openai", "gpt", {"temperature": 0}, 256, breakpoints)
    lines = read_lines(*export.write(prompts, tmp_path / "out.jsonl", format))
    adapter = TypeAdapter(CompletionCreateParamsNonStreaming)
    keys = {}
    for line, prompt in zip(lines, prompts, strict=True):
        body = line.pop("body")
        assert line == {"custom_id": prompt.id, "method": "POST", "url": "/v1/chat/completions"}
        checked = adapter.validate_python(body)
        assert checked.keys() == body.keys() and len(list(checked["messages"])) == 2
        content = body["messages"][1]["content"]
        text = "".join(block["text"] for block in content) if breakpoints else content
        assert text == prompt.messages[1]["content"]
        assert json.dumps(body).count("prompt_cache_breakpoint") <= 4
        first_chunk = mtrag_chunks()[prompt.chunk_spans[0].id]
        assert keys.setdefault(first_chunk, body["prompt_cache_key"]) == body["prompt_cache_key"]
    assert len(set(keys.values())) == len(keys)
    assert ("prompt_cache_breakpoint" in (tmp_path / "out.jsonl").read_text()) == breakpoints


def test_anthropic_marks_pay_on_real_requests(prompts, tmp_path):
    lines = read_lines(
        *export.write(prompts, tmp_path / "out", export.FileFormat("anthropic", "m"))
    )
    [manifest] = read_lines(tmp_path / "out.manifest.json")
    ids = {entry["custom_id"]: entry["id"] for entry in manifest["prompts"]}
    assert [ids[line["custom_id"]] for line in lines] == [prompt.id for prompt in prompts]
    assert all(re.fullmatch(r"[\w-]{1,64}", id, re.ASCII) for id in ids)
    requests = []
    for line, prompt in zip(lines, prompts, strict=True):
        system, [user] = line["params"]["system"], line["params"]["messages"]
        assert "".join(block["text"] for block in user["content"]) == prompt.messages[1]["content"]
        blocks = system + user["content"]
        requests.append([(b["text"], len(b["text"]) // 4, "cache_control" in b) for b in blocks])
    unmarked = sum(size for blocks in requests for _, size, _ in blocks)
    names = [[name for name, *_ in blocks] for blocks in requests]
    shared = [0, *(common_length(*pair) for pair in pairwise(names)), 0]
    ideal = [  # with no cap on marks: every block that a neighbour shares
        [(name, size, i < max(around)) for i, (name, size, _) in enumerate(blocks)]
        for blocks, around in zip(requests, pairwise(shared), strict=True)
    ]
    assert all(sum(marked for *_, marked in blocks) <= 4 for blocks in requests)
    assert unmarked - billed(requests, 1024) > 0.9 * (unmarked - billed(ideal, 1024)) > 10_000


def test_marks_never_cost_more_than_none_and_are_all_used():
    rng = random.Random(2)
    for _ in range(300):
        weights = {name: rng.randrange(1, 50) for name in "ab"}
        orders = [rng.choices("ab", k=rng.randrange(1, 30)) for _ in range(rng.randrange(1, 25))]
        if rng.random() < 0.7:
            orders.sort()
        marks = choose_marks([[(name, weights[name]) for name in order] for order in orders], 60)
        requests = [
            [(name, weights[name], i in marked) for i, name in enumerate(order)]
            for order, marked in zip(orders, marks, strict=True)
        ]
        assert billed(requests, 60) <= sum(weights[name] for order in orders for name in order)
        for order, marked in zip(orders, marks, strict=True):
            assert len(marked) <= 4
            assert all(sum(o[: i + 1] == order[: i + 1] for o in orders) > 1 for i in marked)


def test_anthropic_gets_no_blank_block(tmp_path):
    template = export.Template(chunk="{text}\n\n")
    prompts = export.prompts(
        [["a", "blank", "b"]], {"a": "A", "blank": " ", "b": "B"}, template=template
    )
    [line] = read_lines(
        *export.write(prompts, tmp_path / "out", export.FileFormat("anthropic", "m"))
    )
    texts = [block["text"] for block in line["params"]["messages"][0]["content"]]
    assert all(map(str.strip, texts)) and "".join(texts) == prompts[0].messages[0]["content"]


def test_a_batch_is_split_at_fifty_thousand_requests(tmp_path):
    prompts = export.prompts([[]] * 50_001, {}, method="input")
    paths = export.write(prompts, tmp_path / "out.jsonl", export.FileFormat("openai", "m"))
    assert {path.name: path.read_bytes().count(b"\n") for path in paths} == {
        "out.jsonl": 50_000,
        "out.2.jsonl": 1,
    }


def test_a_batch_is_split_by_size_and_a_failure_keeps_the_old_files(prompts, tmp_path, monkeypatch):
    def write(most_bytes):
        limits = formats._FileLimits(50_000, Limit("openai_batch_bytes", most_bytes))
        monkeypatch.setitem(formats._FILE_LIMITS, "openai", limits)
        return export.write(prompts, tmp_path / "out.jsonl", export.FileFormat("openai", "m"))

    paths = write(200_000)
    assert len(paths) > 3 and all(path.stat().st_size <= 200_000 for path in paths)
    assert [line["custom_id"] for path in paths for line in read_lines(path)] == [
        p.id for p in prompts
    ]

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    longest = max(len(line) for path in paths for line in path.read_bytes().splitlines())
    with pytest.raises(LimitError, match="openai_batch_bytes"):
        write(longest)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        ({"name": "csv"}, "choose from tokens"),
        ({"name": "openai"}, "--model"),
        ({"name": "openai", "model": "m", "params": {"messages": []}}, "set by the export"),
        ({"name": "tokens"}, "--tokenizer"),
    ],
)
def test_a_format_that_cannot_be_written_says_why(tmp_path, format, cause):
    with pytest.raises(InvalidInputError, match=cause):
        export.write(export.prompts([[]], {}), tmp_path / "out", export.FileFormat(**format))
    assert not list(tmp_path.iterdir())


def test_the_command_writes_what_the_library_does(tokenizer, tmp_path):
    (tmp_path / "system.txt").write_bytes("\ufeffBe\r\nbrief.\r\n \r\n".encode())
    summary = report(
        *("export", *mtrag_arguments(20, k=4), "--format", "tokens", "-o", tmp_path / "out.jsonl"),
        *("--tokenizer", model_folder(), "--system-file", tmp_path / "system.txt", "--ranking"),
    )
    expected = export.prompts(
        mtrag_requests(20, k=4),
        mtrag_chunks(),
        tokenizer=tokenizer,
        system="Be\nbrief.",
        template=export.Template(ranking=True),
    )
    assert [line["prompt_token_ids"] for line in read_lines(tmp_path / "out.jsonl")] == [
        prompt.token_ids for prompt in expected
    ]
    assert summary["cost"] == expected.plan.cost < summary["baseline_cost"]


def test_the_command_does_not_overwrite_its_input(tmp_path):
    (requests := tmp_path / "requests.jsonl").write_text('{"id": 1, "chunks": []}\n')
    refusal = hropedb(
        "export", requests, "--format", "openai", "--model", "m", "-o", requests, status=1
    )
    assert "is an input" in refusal.stderr
    assert read_lines(requests) == [{"id": 1, "chunks": []}]


def test_a_file_that_cannot_be_made_is_named_as_the_user_named_it(tmp_path, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    prompts = export.prompts([["a"]], {"a": "Alpha"})
    monkeypatch.setattr(type(tmp_path), "open", refuse)
    with pytest.raises(PermissionError) as refusal:
        export.write(prompts, tmp_path / "out", export.FileFormat("openai", "m"))
    assert refusal.value.filename == str(tmp_path / "out")
