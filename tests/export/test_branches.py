import json
from array import array

import pytest

from hropedb import InvalidInputError, NotFoundError, export
from tests.engines import workloads
from tests.engines.servers import model_folder
from tests.engines.workloads import common_length, read_lines, report, transcripts


def test_a_plan_over_stored_documents_can_be_repeated(db):
    first = db.put("kb/a", "Alpha")
    db.put("kb/b", "Beta")
    db.put("kb/copy", "Alpha")
    requests = [["kb/b", "kb/a"], ["kb/copy"]]
    before = export.prompts(requests, db)
    assert before.snapshots["kb/a"] == first.id and len(before.snapshots) == 3
    assert {prompt.text_spans[0].id for prompt in before} == {"kb/a", "kb/copy"}

    db.branch("kb/a").append(", edited")
    after = export.prompts(requests, db)
    assert after.plan.cost == after.plan.baseline_cost
    assert (
        list(export.prompts(requests, db, snapshots=before.snapshots))
        == list(before)
        != list(after)
    )


def test_the_command_repeats_an_export_from_its_manifest(embedded, folder, tmp_path):
    embedded.put("kb/a", "Alpha")
    (tmp_path / "requests.jsonl").write_text('{"id": "q", "chunks": ["kb/a"], "question": "?"}')
    command = ["--store", folder, "export", tmp_path / "requests.jsonl"]
    command += ["--format", "openai", "--model", "m", "-o"]
    manifest = report(*command, tmp_path / "first.jsonl")["manifest"]
    embedded.put("kb/a", "Changed")
    again = workloads.hropedb(*command, "-", "--snapshots", manifest).stdout
    assert again == (tmp_path / "first.jsonl").read_text() and "Alpha" in again


def test_only_text_documents_are_chunks(db):
    db.put("image", b"\x00")
    with pytest.raises(InvalidInputError, match="'image' holds bytes"):
        export.prompts([["image"]], db)
    with pytest.raises(NotFoundError, match=r"request '0'.*absent"):
        export.prompts([["absent"]], db)


@pytest.mark.parametrize("kind", [str, lambda text: array("I", map(ord, text))])
def test_branches_come_depth_first_with_their_shared_prefixes(db, kind):
    main = db.create("a", kind("héllo wor"))
    main.fork("twin")
    main.fork("long").append(kind("ld"))
    db.create("b", kind("hélp"))
    db.create("c", kind("zebra"))
    chosen = [
        db.branch("c"),
        db.branch("b"),
        *(db.branch("a", n) for n in ("long", "twin", "main")),
    ]
    prompts = export.branch_prompts(chosen)
    assert [prompt.id for prompt in prompts] == ["a@main", "a@twin", "a@long", "b@main", "c@main"]
    assert prompts.prefixes == [
        (3, db.put("x", kind("hél")).fingerprint, ["a@main", "a@twin", "a@long", "b@main"]),
        (9, main.head.fingerprint, ["a@main", "a@twin", "a@long"]),
    ]
    assert (prompts.length, prompts.shared_length) == (38, 21)
    assert prompts.snapshots["a@main"] == main.head.id


def test_text_chats_and_tokens_export_together(embedded, folder, reference, tmp_path):
    rendered = (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )
    embedded.chat("p/chat").append(
        [{"role": "system", "content": "S"}, {"role": "user", "content": "Hi"}]
    )
    embedded.put("p/text", rendered)
    embedded.put("p/tokens", reference.encode(rendered).ids)
    embedded.put("p/picture", b"\x89PNG")
    embedded.put("elsewhere", "no")
    command = [
        "--store",
        folder,
        "export-branches",
        "--prefix",
        "p/",
        "-o",
        tmp_path / "out",
    ]
    assert "only with a tokenizer" in workloads.hropedb(*command, status=1).stderr
    report(*command, "--tokenizer", model_folder())
    assert read_lines(tmp_path / "out") == [
        {"id": f"p/{name}@main", "prompt_token_ids": reference.encode(rendered).ids}
        for name in ("chat", "text", "tokens")
    ]
    [prefix] = read_lines(tmp_path / "out.manifest.json")[0]["prefixes"]
    assert prefix["fingerprint"] == embedded.checkout("p/tokens").fingerprint


def test_real_transcripts_with_tool_calls(embedded, tokenizer, tmp_path):
    runs = {f"runs/{run['id']}": run["messages"] for run in transcripts()[:12]}
    for name, messages in runs.items():
        embedded.chat(name).append(messages)
    prompts = export.branch_prompts(map(embedded.branch, runs), tokenizer=tokenizer)
    ids = [prompt.token_ids for prompt in prompts]
    assert prompts.shared_length == sum(
        max([0, *(common_length(each, earlier) for earlier in ids[:i])])
        for i, each in enumerate(ids)
    )

    export.write(prompts, tmp_path / "openai", export.FileFormat("openai", "m"))
    for line in read_lines(tmp_path / "openai"):
        assert line["body"]["messages"] == runs[line["custom_id"].removesuffix("@main")]

    export.write(prompts, tmp_path / "anthropic", export.FileFormat("anthropic", "m"))
    for line, prompt in zip(read_lines(tmp_path / "anthropic"), prompts, strict=True):
        turns = line["params"]["messages"]
        assert "cache_control" in line["params"]["system"][0] or "cache_control" in str(turns)
        assert [t["role"] for t in turns] == [
            ("user", "assistant")[i % 2] for i in range(len(turns))
        ]
        blocks = [block for turn in turns for block in turn["content"]]
        calls = [call for message in prompt.messages for call in message.get("tool_calls", ())]
        assert [b["input"] for b in blocks if b["type"] == "tool_use"] == [
            json.loads(call["function"]["arguments"]) for call in calls
        ]
        used = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert [b["tool_use_id"] for b in blocks if "tool_use_id" in b] == used
        assert len(set(used)) == len(calls) and {call["id"] for call in calls} <= set(used)


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": [{"name": "search", "args": {}}]},
        {"tool_calls": ["search"]},
        {"tool_calls": 1},
        {"content": [{"type": "text"}]},
        {"content": [{"type": "text", "text": None}]},
    ],
)
def test_a_malformed_message_is_refused(embedded, tokenizer, tmp_path, fields):
    chat = [embedded.put("chat", json.dumps({"role": "assistant", "content": "Hi"} | fields))]
    with pytest.raises(InvalidInputError, match=r"tool call|of text"):
        export.branch_prompts(chat, tokenizer=tokenizer)
    with pytest.raises(InvalidInputError, match="tool call"):
        export.write(
            export.branch_prompts(chat), tmp_path / "out", export.FileFormat("anthropic", "m")
        )
