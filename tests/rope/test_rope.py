import copy
import hashlib
import pickle
import random
import subprocess
import sys
import threading
from array import array

import numpy as np
import pytest

from bench import corpus
from hropedb import InvalidInputError, LimitError, Rope
from hropedb.rope._native import ffi, lib
from hropedb.rope.calls import work_done
from tests import needs, reference
from tests.rope.model import as_bytes

COUNTING = "".join(f"{number} é😀\n" for number in range(30_000))
GOLDEN = [
    ("", "fb50dc0717ff266cf9baf82b1ce7a1c2ef6d9247859680b11a19fb7077f5f222"),
    (b"", "9f44ac6acb8a37b00b615dc89259d306035be82dee7db2b472e4c48326195440"),
    ([], "d7b3d4012540102c40a23acdeee417e06a42a74a5d66c7efe59f4e4aa0537c5c"),
    ("Hello world", "87c75199e9d3502e5406b1e66d7d4cd8f1eaf11792f72cb9775c689a078a67ab"),
    (COUNTING, "d682248b7c14b8ab5dee3d19a4dbb962febf257d2bcb881d27e1bf18dfa2de1b"),
    (COUNTING.encode(), "02a83eaf8aced14717e0751208ff8593fc810c50d5846e728596443625436f2e"),
    ("😀" * 100_000, "aa8b874097258960d5ba037261013599840817af8a21c69d235dc7c78dde5efa"),
    (bytes(500_000), "e60ec9431d33d7d8bedb0abf0f476bd2e86630931ddb9bed2eb154909e5b6197"),
    (list(range(100_000)), "b18ecfc74be7568476312e5fd1a7442479ce18ca9ceaf8f15ae0979dc19f85cd"),
]


@pytest.mark.parametrize(("content", "fingerprint"), GOLDEN, ids=range(len(GOLDEN)))
def test_golden_fingerprints(content, fingerprint):
    """A change here renames everything that users have stored."""
    rope = Rope(content)
    assert rope.fingerprint == reference.fingerprint(rope.kind, as_bytes(content)) == fingerprint


@pytest.mark.parametrize("portable", [False, True])
def test_sha256_agrees_with_hashlib(portable):
    data, digest = random.Random(0).randbytes(70_000), ffi.new("uint8_t[32]")
    for size in [*range(260), 4102, len(data)]:
        lib.hrope_sha256(data, size, portable, digest)
        assert bytes(digest) == hashlib.sha256(data[:size]).digest()


def cpu_has(hasher):
    return lib.hrope_sha256_many(ffi.NULL, 0, getattr(lib, f"HROPE_{hasher}"))


@pytest.mark.parametrize("hasher", ["FASTEST", *filter(cpu_has, ["AVX2", "AVX512"])])
def test_so_do_messages_that_are_hashed_together(hasher):
    rng = random.Random(0)
    for count in [*range(20), 300]:
        sizes = [rng.choice([rng.randrange(130), rng.randrange(4103)]) for _ in range(count)]
        inputs = [ffi.from_buffer("uint8_t[]", rng.randbytes(size)) for size in sizes]
        digests = [ffi.new("uint8_t[32]") for _ in sizes]
        messages = ffi.new("hrope_message[]", list(zip(inputs, sizes, digests, strict=True)))
        assert lib.hrope_sha256_many(messages, count, getattr(lib, f"HROPE_{hasher}"))
        assert list(map(bytes, digests)) == [hashlib.sha256(bytes(i)).digest() for i in inputs]


@pytest.mark.parametrize("name", corpus.TRACES)
def test_an_editing_trace_replays_one_version_an_edit(name):
    first, edits, last = corpus.editing_trace(needs.data(f"editing/{name}.json.gz"))
    rope = Rope(first)
    for edit in edits:
        rope = rope.splice(*edit)
    assert rope.read() == last
    assert rope == Rope(last) == Rope(first).edit(edits)


def work_of(action):
    before = work_done()
    action()
    return [after - start for start, after in zip(before, work_done(), strict=True)]


def worst_edit(rope, rng, insert):
    offsets = [0, *(rng.randrange(len(rope) - 9) for _ in range(3))]
    works = [work_of(lambda at=at: rope.splice(at, at % 3, insert)) for at in offsets]
    return [max(column) for column in zip(*works, strict=True)]


def test_an_edit_in_100_mb_of_zeros_or_of_one_line_hashes_under_200_nodes():
    rng = random.Random(0)
    assert worst_edit(Rope(bytes(100_000_000)), rng, b"x")[0] < 200
    for period in [*range(1, 65)] * 4:
        line = "".join(rng.choices("abcdefgh ijk", k=period - 1)) + "\n"
        hashed, visited = worst_edit(Rope(line) * (100_000_000 // period), rng, "new")
        assert hashed < 200 and visited < 400, line


@pytest.mark.parametrize("period", [97, 331, 1021])
def test_work_on_a_longer_period_does_not_grow_with_the_length(period):
    line = "x" * (period - 1) + "\n"
    small, large = (
        sum(worst_edit(Rope(line) * (size // period), random.Random(0), "new"))
        for size in (100_000_000, 60_000_000_000)
    )
    assert small < 8 * period and large < 16 * period


def test_token_ids_come_from_any_integer_sequence():
    ids = [0, 7, 2**32 - 1]
    same = [tuple(ids), array("I", ids), array("q", ids), np.array(ids), np.array(ids, ">u4")]
    assert {Rope(content) for content in same} == {Rope(ids)}
    assert Rope(np.arange(10)[::2]).read() == [0, 2, 4, 6, 8]
    assert Rope(array("I", ids).tobytes(), kind="tokens").read() == ids


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: Rope("a\ud800"), "lone surrogate, U\\+D800, at 1"),
        (lambda: Rope("a").edit([(0, 0, "\ud83d"), (1, 0, "\ude00")]), "lone surrogate"),
        (lambda: Rope("a").splice(0, 0, b"\xff"), "invalid UTF-8"),
        (lambda: Rope([-1]), "token ids"),
        (lambda: Rope([2**32]), "token ids"),
        (lambda: Rope(np.array([1.5])), "token ids"),
        (lambda: Rope(b"abc", kind="tokens"), "4 bytes"),
        (lambda: Rope(7), "not int"),
        (lambda: Rope("a", kind="prose"), "unknown kind"),
        (lambda: Rope("a") + Rope(b"a"), "mixed kinds"),
        (lambda: Rope([1]).splice(0, 0, "a"), "mixed kinds"),
        (lambda: Rope("a").lcp(Rope([97])), "mixed kinds"),
        (lambda: Rope(b"a").read(unit="utf16"), "no unit"),
        (lambda: Rope("a").read(unit="raw"), "no unit"),
        (lambda: Rope("abc").read(2, 1), "after stop"),
        (lambda: Rope("abc").splice(-1, 0), "out of range"),
        (lambda: Rope("abc").splice(1, 2**63 - 1, Rope("a")), "out of range"),
        (lambda: Rope("abc").splice(2**70, 0), "out of range"),
        (lambda: Rope("abc").splice(1.0, 0), "must be an integer"),
        (lambda: Rope("abc").edit([(0, 0)]), "offset, delete, insert"),
        (lambda: Rope("abc").edit([(0, 3, ""), (1, 0, "")]), "edit 1: offset 1 .* count is 0"),
        (lambda: Rope("abc")[::2], "no step"),
    ],
)
def test_bad_input_names_its_cause(action, cause):
    with pytest.raises(InvalidInputError, match=cause):
        action()


def test_a_rope_stops_at_64_gib():
    full = Rope(b"\0") * (64 << 30)
    assert full[-1] == 0
    for action in (lambda: full + b"x", lambda: full * 2, lambda: Rope("ab") * 10**30):
        with pytest.raises(LimitError, match="document_bytes"):
            action()


def test_a_rope_can_be_copied_and_pickled():
    rope = Rope([1, 2, 3])
    assert pickle.loads(pickle.dumps(rope)) == copy.deepcopy(rope) == copy.copy(rope) == rope


def test_memory_is_freed_when_ropes_are_dropped():
    script = """
import os, resource, hropedb
data = os.urandom(8 << 20)
def peak(rounds):
    for _ in range(rounds):
        hropedb.Rope(data).splice(5, 1, b"x")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert peak(2) * 1.5 > peak(40)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_long_call_lets_other_threads_run():
    data, order, started = bytes(100 << 20), [], threading.Event()

    def build():
        started.set()
        Rope(data)
        order.append("built")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL can switch threads
    try:
        (thread := threading.Thread(target=build)).start()
        started.wait()
        order.append("ran")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["ran", "built"]


def test_in_finds_runs_as_str_and_bytes_do():
    text, data = "a😀bc", b"\x00\x01\x02"
    for part in ("", "😀b", "bc", "cb", "c", "a😀bcd"):
        assert (part in Rope(text)) == (Rope(part) in Rope(text)) == (part in text)
    for part in (b"", b"\x01\x02", b"\x02\x01", 2, 3):
        assert (part in Rope(data)) == (part in data)
    parts = [256, np.int64(7), np.array([256, 7]), 1, [7, 256]]
    assert [part in Rope([256, 7, 0]) for part in parts] == [True, True, True, False, False]


def test_a_batch_of_token_ids_is_refused_for_its_shape():
    with pytest.raises(InvalidInputError, match="1 dimension, not 2"):
        Rope(np.array([[1, 2, 3]]))
