"""Only what is missing travels. Random bytes keep compression from hiding a fault."""

import pytest

from bench.corpus import prose
from hropedb import Rope
from tests.sync.support import contents, noise, sync, with_insertions

MB = 1 << 20


def assert_same_heads(source, target):
    for doc in source.docs():
        assert source.checkout(doc) == target.checkout(doc)
        assert source.checkout(doc).read_bytes() == target.checkout(doc).read_bytes()


@pytest.mark.parametrize(
    ("direction", "insertions", "most"), [("pull", 100, 300_000), ("push", 1500, 4 * MB)]
)
def test_a_new_version_costs_its_changes(source, target, direction, insertions, most):
    source.put("big", data := noise(16 * MB))
    assert sync(direction, source, target)[1].bytes < 1.01 * len(data)
    source.put("big", with_insertions(data, insertions))
    assert sync(direction, source, target)[1].bytes < most
    assert_same_heads(source, target)


def test_moved_and_deleted_stretches(source, target, direction):
    source.put("big", data := noise(12 * MB))
    sync(direction, source, target)
    source.put("big", data[9 * MB :] + noise(MB, 1) + data[MB : 4 * MB])
    source.put("big", data[3 * MB : 3 * MB + 50_000] + data[11 * MB :])
    assert sync(direction, source, target)[1].bytes < 1.4 * MB
    assert_same_heads(source, target)


def test_an_edit_to_one_of_two_equal_halves(source, target, direction):
    source.put("big", half := noise(5 * MB))
    sync(direction, source, target)
    for content in (
        half + with_insertions(half, 5),
        half + half,
        with_insertions(half, 5, 1) + half,
    ):
        source.put("big", content)
        assert sync(direction, source, target)[1].bytes < 60_000
    assert_same_heads(source, target)


def test_a_copy_or_a_rename_sends_nothing(source, target, direction):
    files = {f"old/{n}": noise(20_000, n) for n in range(30)} | {"old/big": noise(2 * MB)}
    for name, data in files.items():
        source.put(name, data)
    source.put("old/twin", files["old/big"])
    assert sync(direction, source, target)[0].reused_bytes >= 2 * MB
    for name, data in files.items():
        source.put(name.replace("old", "new"), data)
        source.delete(name)
    assert sync(direction, source, target, prefix="new/")[0].sent_bytes == 0
    assert_same_heads(source, target)


@pytest.mark.parametrize("together", [True, False])
def test_a_near_copy_under_another_name(source, target, direction, together):
    source.put("a", data := noise(8 * MB))
    source.put("decoy", noise(8 * MB, 1))
    first = 0 if together else sync(direction, source, target)[1].bytes
    source.put("z", with_insertions(data, 20))
    assert first + sync(direction, source, target)[1].bytes < 16.5 * MB
    assert_same_heads(source, target)


def test_a_shared_system_prompt_travels_once(source, target, direction):
    system = {"role": "system", "content": noise(4000).hex()}
    for n in range(20):
        source.chat(f"runs/{n}").append([system, {"role": "user", "content": prose(100, n)}])
        source.chat(f"runs/{n}").append([{"role": "assistant", "content": prose(100, n + 50)}])
    assert sync(direction, source, target)[0].sent_bytes < 8000 + 20 * 300
    source.chat("runs/later").append([system, {"role": "user", "content": "Hi"}])
    assert sync(direction, source, target)[0].sent_bytes < 100
    assert contents(source) == contents(target)


@pytest.mark.parametrize("period", [b"\0", b"abc", noise(700), noise(MB + 1)], ids=len)
def test_repeated_content_is_a_few_nodes(source, target, direction, period):
    head = source.put("huge", Rope(period) * ((60 << 30) // len(period)))
    assert sync(direction, source, target)[1].bytes < 50_000 + 2 * len(period)
    edited = source.branch("huge").edit([(1 << 35, 0, b"x")])
    assert sync(direction, source, target)[1].bytes < 100_000
    assert list(target.checkout("huge").log()) == [edited, head]
    around = (1 << 35) - 5000, (1 << 35) + 5000
    assert target.checkout("huge").read(*around) == edited.read(*around)
    assert target.verify().problems == []


@pytest.mark.parametrize("direction", ["push"])
def test_a_rewrite_that_shares_nothing_costs_little_more(source, target, direction):
    source.put("big", noise(24 * MB))
    sync(direction, source, target)
    source.put("big", noise(24 * MB, 1))
    assert sync(direction, source, target)[1].bytes < 1.05 * 24 * MB


@pytest.mark.parametrize("content", ["é🙂x" * 5 + "\n", list(range(7))], ids=["text", "tokens"])
def test_parts_end_between_items(source, target, direction, content):
    data = noise(4 * MB)
    varied = data.decode("latin-1") if isinstance(content, str) else list(data[: 3 * MB // 2])
    source.put("doc", content + varied + content)
    assert (
        sync(direction, source, target)[1].calls.count("read" if direction == "pull" else "receive")
        > 1
    )
    assert_same_heads(source, target)
