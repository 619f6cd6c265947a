"""What operations cost, counted in nodes."""

import random
from contextlib import contextmanager

import pytest

import hropedb
from bench import corpus
from hropedb.rope.calls import work_done

SIZES = {"small": 1_000_000, "large": 100_000_000}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with hropedb.connect(tmp_path_factory.mktemp("work")) as db:
        for name, size in SIZES.items():
            text = corpus.prose(size, seed=size)
            db.put(name, text)
            db.put(f"{name}/apart", text[: size * 2 // 3] + "!" + text[size * 2 // 3 :])
        yield db


@contextmanager
def counting(db, counts):
    nodes = db._service.nodes
    read, written = work_done().visited, nodes.written
    yield
    counts.append((work_done().visited - read, nodes.written - written))


def test_an_edit_at_100_mb_costs_at_most_twice_what_it_does_at_1_mb(db):
    rng, costs = random.Random(0), []
    for name, size in SIZES.items():
        branch = db.branch(name).fork("edited")
        with counting(db, costs):
            for _ in range(100):
                branch.edit([(rng.randrange(size - 9), 5, "ten chars!")])
    (small_read, small_written), (large_read, large_written) = costs
    assert 0 < large_read <= 2 * small_read
    assert 0 < large_written <= 2 * small_written < 1000


@pytest.mark.parametrize("uploaded_apart", [False, True])
def test_so_does_an_lcp(db, uploaded_apart):
    costs = []
    for name, size in SIZES.items():
        main, at = db.branch(name), size * 2 // 3
        other = (
            db.branch(f"{name}/apart") if uploaded_apart else main.fork("lcp").edit([(at, 0, "!")])
        )
        with counting(db, costs):
            assert db.lcp(main, other) == at
    assert 0 < costs[1][0] <= 2 * costs[0][0]


def test_a_fork_and_a_copy_write_no_node(db):
    costs = []
    with counting(db, costs):
        db.branch("large").fork("fork")
        db.put("copy", db.checkout("large").span())
    assert costs[0][1] == 0


def test_an_upload_writes_only_what_the_store_lacks(db):
    text, costs = db.checkout("small").read(), []
    with counting(db, costs):
        db.put("unrelated name", text[:500_000] + "new" + text[500_000:])
    assert costs[0][1] < 10


def test_a_stored_rope_of_60_gib_is_a_few_nodes(db):
    costs = []
    with counting(db, costs):
        zeros = db.create("zeros", hropedb.Rope(b"\0") * (60 << 30))
        assert zeros.edit([(30 << 30, 0, b"x")]).read((30 << 30) - 1, (30 << 30) + 2) == b"\0x\0"
    assert costs[0][1] < 200


def test_reading_a_packed_history_hashes_each_node_about_once(folder):
    rng = random.Random(0)
    with hropedb.connect(folder) as db:
        main = db.create("doc", corpus.prose(50_000))
        ids = [main.edit([(rng.randrange(49_000), 1, "!")]).id for _ in range(200)]
        db.gc()
        stored = db._service.nodes.written
    with hropedb.connect(folder) as db:
        before = work_done().hashed
        for snapshot in rng.sample(ids, len(ids)):
            db.checkout("doc", snapshot).read()
        assert 0 < work_done().hashed - before <= stored
