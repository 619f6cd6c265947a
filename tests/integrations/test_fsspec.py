import errno
import gc
import io
import pickle
import random
import tracemalloc
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import hropedb
from tests.integrations.counting import counted


class Boom(Exception):
    pass


def test_reads_seek_like_a_file_in_memory(fs):
    rng = random.Random(1)
    data = rng.randbytes(200_000)
    fs.pipe("a/data", data)
    oracle = io.BytesIO(data)
    with fs.open("hropedb://a/data", block_size=4096) as file:
        for _ in range(60):
            offset, size = rng.randrange(len(data) + 50), rng.choice([-1, 0, 1, 100, 9000])
            assert file.seek(offset) == oracle.seek(offset)
            assert file.read(size) == oracle.read(size)
            assert file.readline(size) == oracle.readline(size)
    for start, end in [(5, 9), (-9, None), (None, -5), (9, 5), (199_999, 10**9), (10**9, None)]:
        assert fs.cat_file("/a/data", start, end) == data[start:end]


def test_an_open_file_stays_on_its_snapshot_even_through_pickle(fs):
    fs.pipe("f", b"0123456789")
    with fs.open("f", block_size=2) as file:
        assert file.read(3) == b"012"
        fs.pipe("f", b"changed")
        copy = pickle.loads(pickle.dumps(file))
        assert file.read() == copy.read() == b"3456789"


def test_a_write_appears_on_close_and_append_adds_to_the_head_of_then(fs):
    with fs.open("log", "ab", author="ann") as first:
        first.write(b"one")
        first.flush()
        assert not fs.exists("log")
        with fs.open("log", "a") as second:
            second.write("two")
    assert fs.cat("log") == b"twoone"
    assert [made.author for made in fs.db.checkout("log").log()] == ["ann", None]
    fs.touch("log", truncate=False)
    assert fs.cat("log") == b"twoone"
    fs.touch("log")
    assert fs.cat("log") == b""


@pytest.mark.parametrize("mode", ["wb", "ab", "w"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("by_url", [False, True])
def test_nothing_is_written_after_an_exception(local, folder, mode, compression, by_url):
    local.pipe("f", b"old")
    if by_url:
        opened = fsspec.open("hropedb://f", mode, compression=compression, store=folder)
    else:
        opened = local.open("f", mode, compression=compression)
    with pytest.raises(Boom), opened as file:
        file.write(b"new" if "b" in mode else "new")
        raise Boom
    assert [made.read() for made in local.db.checkout("f").log()] == [b"old"]


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zip", "zstd"])
def test_compressed_files(local, compression):
    for path, mode, content in [("binary", "b", b"data"), ("text", "t", "data")]:
        with local.open(path, "w" + mode, compression=compression) as file:
            file.write(content)
        assert local.cat(path) != b"data"
        with local.open(path, "r" + mode, compression=compression) as copy:
            assert copy.read() == content


def test_names_at_the_top_go_into_directories(local, tmp_path):
    local.pipe({"a.txt": b"a", "d/b": b"b"})
    for source, target in [("a.txt", "one/"), ("*.txt", "two/"), ("d", "three/"), ("/", "all")]:
        local.get(source, f"{tmp_path}/out/{target}", recursive=True)
    local.copy("/", "all", recursive=True)
    for source, target in [("a.txt", "one/"), ("*.txt", "two/"), ("d", "three/")]:
        local.copy(source, target, recursive=True)
    expected = ["all/a.txt", "all/d/b", "one/a.txt", "three/d/b", "two/a.txt"]
    fetched = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert sorted(str(path.relative_to(tmp_path / "out")) for path in fetched) == expected
    assert local.find("") == sorted([*expected, "a.txt", "d/b"])


def test_writing_while_an_exception_is_handled_commits(local):
    class Reporter:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            local.write_text("report", "failed")
            return True

    early = local.open("early", "w")
    try:
        raise Boom
    except Boom:
        early.write("closed on purpose")
        early.close()
    with Reporter():
        raise Boom
    assert local.cat(["early", "report"]) == {"early": b"closed on purpose", "report": b"failed"}


def test_a_file_that_is_never_closed_is_not_written(local):
    with pytest.warns(UserWarning, match="never closed"):
        local.open("f", "wb").write(b"half")
        gc.collect()
    assert not local.exists("f")


def test_exclusive_and_expected_writes_lose_a_race(fs):
    file = fs.open("f", "xb")
    fs.pipe("f", b"first")
    with pytest.raises(FileExistsError):
        file.close()
    file = fs.open("f", "wb", expect=fs.info("f")["snapshot"])
    fs.pipe("f", b"second")
    with pytest.raises(hropedb.ConflictError):
        file.close()
    assert fs.cat("f") == b"second"


def test_a_large_write_takes_bounded_memory(local):
    piece = random.Random(2).randbytes(1 << 20)
    tracemalloc.start()
    try:
        with local.open("big", "wb") as file:
            for _ in range(100):
                file.write(piece)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40 << 20
    assert local.size("big") == 100 << 20
    assert local.cat_file("big", -len(piece)) == piece


def test_copy_and_move_read_no_content_and_store_no_node(embedded):
    db, counts = counted(embedded)
    fs, data = fsspec.filesystem("hropedb", store=db), random.Random(3).randbytes(3 << 20)
    fs.pipe("a", data)
    nodes = embedded.verify().nodes
    counts.clear()
    fs.copy("a", "b")
    fs.mv("b", "dir/c")
    assert (counts["commit"], counts["read"], counts["stream"]) == (2, 0, 0)
    assert embedded.verify().nodes == nodes
    assert fs.cat(fs.find("")) == {"a": data, "dir/c": data}
    embedded.put("huge", hropedb.Rope(data) * 10_000)  # 30 GB: a copy by value would never end
    fs.mv("huge", "moved")
    assert fs.size("moved") == len(data) * 10_000


def test_moves(fs):
    fs.pipe({"d/a": b"a", "d/sub/b": b"b", "x": b"x", "y": b"y"})
    with pytest.raises(IsADirectoryError):
        fs.mv("d", "e")
    fs.mv("d", "e", recursive=True)
    fs.mv(["x", "y"], ["y", "x"])
    fs.mv("x", "hropedb://x")
    fs.mv("y", "e/")
    assert fs.cat(fs.find("")) == {"e/a": b"a", "e/sub/b": b"b", "e/y": b"x", "x": b"y"}
    with pytest.raises(FileNotFoundError):
        fs.mv("d", "f")


def test_any_old_version_opens(fs, location):
    fs.pipe("d/f", b"one")
    first, then = fs.info("d/f")["snapshot"], datetime.now(UTC)
    fs.db.branch("d/f").tag("v1")
    fs.pipe({"d/f": b"second", "d/new": b""})
    for version in [{"at": first}, {"at": first[:8]}, {"at": "v1"}, {"as_of": then}]:
        with fs.open("d/f", **version) as file:
            assert file.read() == b"one"
        view = fsspec.filesystem("hropedb", store=location, **version)
        assert view.cat("d/*") == {"d/f": b"one"}
        assert view.du("d") == 3
        for change in (view.touch, view.rm):
            with pytest.raises(OSError) as refusal:
                change("d/f")
            assert refusal.value.errno == errno.EROFS
    fs.copy("d/f", "d/f", at="v1")
    assert fs.cat("d/f") == b"one"


def test_documents_of_every_kind(fs):
    fs.db.put("text", "héllo")
    fs.db.put("tokens", [1, 2])
    assert fs.size("text") == 6
    assert fs.cat_file("text", 2, 4) == b"\xa9l"
    assert fs.cat("tokens") == b"\1\0\0\0\2\0\0\0"
    fs.write_text("text", "wörld", encoding="utf-8")
    with fs.open("tokens", "ab") as file:
        file.write(b"\3\0\0\0")
    fs.write_text("new", "made as text", kind="text")
    fs.copy("tokens", "more")
    fs.pipe("raw", b"\xff")
    fs.copy("text", "raw")
    with pytest.raises(hropedb.InvalidInputError, match="UTF-8"):
        fs.pipe("text", b"\xff")
    assert {head.doc: head.read() for head in fs.db.heads()} == {
        "more": [1, 2, 3],
        "new": "made as text",
        "raw": "wörld".encode(),
        "text": "wörld",
        "tokens": [1, 2, 3],
    }


def test_listings_agree_with_the_memory_file_system(local):
    rng, oracle = random.Random(4), MemoryFileSystem(global_store=False, skip_instance_cache=True)
    folders = ["a", "a.b", "a0", "é", "\U0010ffff", "\U0010ffffz"]
    files = {
        "/".join([*rng.choices(folders, k=rng.randrange(4)), f"{rng.choice(folders)}-{n}"]): b"x"
        * n
        for n in range(300)
    }
    local.pipe(files)
    oracle.pipe(files)

    def seen(infos):
        return sorted(
            (i["name"].lstrip("/"), i["type"], i["size"]) for i in infos if i["name"] != ""
        )

    for path in ["", *folders, "a/a0"]:
        assert seen(local.ls(path)) == seen(oracle.ls(path))
        for depth in (1, 2, None):
            found = [fs.find(path, depth, True, True).values() for fs in (local, oracle)]
            assert seen(found[0]) == seen(found[1])


def test_listing_jumps_over_subtrees(embedded):
    with embedded.transaction() as transaction:
        for number in range(3000):
            transaction.put(f"top/dir{number % 3}/{number}", b"")
    db, counts = counted(embedded)
    fs = fsspec.filesystem("hropedb", store=db)
    assert fs.ls("top", detail=False) == fs.glob("top/*") == ["top/dir0", "top/dir1", "top/dir2"]
    assert counts["listed"] < 100
    counts.clear()
    assert len(fs.ls("top/dir0")) == 1000
    assert counts["calls"] < 10


def test_errors_are_those_of_files(fs):
    fs.pipe("d/f", b"")
    for call in (fs.cat_file, fs.open, fs.info, fs.ls, fs.rm, fs.rm_file):
        with pytest.raises(FileNotFoundError):
            call("d/missing")
    for call in (fs.cat_file, fs.open, fs.rm):
        with pytest.raises(IsADirectoryError):
            call("d")
    with pytest.raises(OSError, match="not empty"):
        fs.rmdir("d")
    for name in ("d/../f", "d//f", "n" * 2000, "new\nline"):
        assert not fs.exists(name)
        with pytest.raises((hropedb.InvalidInputError, hropedb.LimitError)):
            fs.open(name, "wb")
    with pytest.raises(NotImplementedError):
        fs.open("d/f", "r+b")
    fs.pipe("n" * 1024, b"longest")
    assert fs.find("n" * 1024) == ["n" * 1024]


def test_an_unreachable_store_is_not_a_missing_file(folder):
    with hropedb.connect(folder) as db:
        fs = fsspec.filesystem("hropedb", store=db)
    for call in (fs.exists, fs.isfile, fs.isdir, fs.find):
        with pytest.raises(hropedb.UnavailableError):
            call("f")


def test_a_transaction_is_one_commit(fs):
    fs.pipe({"old": b"old", "gone": b""})
    big = random.Random(5).randbytes(2 << 20)

    def change():
        fs.pipe("a", b"a")
        with fs.open("big", "wb") as file:
            file.write(big)
        fs.write_text("text", "t")
        fs.mv("old", "new")
        fs.rm("gone")
        assert fs.find("") == ["gone", "old"]

    with pytest.raises(Boom), fs.transaction:
        change()
        raise Boom
    with pytest.raises(FileExistsError), fs.transaction:
        change()
        fs.pipe_file("a", b"again", mode="create")
    with fs.transaction:
        change()
    assert fs.cat(fs.find("")) == {"a": b"a", "big": big, "new": b"old", "text": b"t"}


def test_a_relative_store_keeps_its_meaning(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "one")
    first = fsspec.filesystem("hropedb", store="store")
    first.pipe("f", b"one")
    pickled, as_json = pickle.dumps(first), first.to_json()
    monkeypatch.chdir(tmp_path / "two")
    assert not fsspec.filesystem("hropedb", store="store").exists("f")
    assert pickle.loads(pickled).cat("f") == first.from_json(as_json).cat("f") == b"one"


def test_the_store_may_come_from_the_environment(local, folder, monkeypatch):
    monkeypatch.delenv("HROPEDB_STORE", raising=False)
    with pytest.raises(hropedb.InvalidInputError, match="HROPEDB_STORE"):
        fsspec.filesystem("hropedb")
    monkeypatch.setenv("HROPEDB_STORE", str(folder))
    mapping = fsspec.get_mapper("hropedb://array")
    mapping["0.0"] = b"chunk"
    assert local.cat("array/0.0") == b"chunk"
    assert list(mapping) == ["0.0"]
