"""Import and extract, against the files themselves."""

import errno
import os

import pytest

import hropedb
from bench.corpus import prose
from hropedb import InvalidInputError, NotFoundError
from tests.sync.support import noise

FILES = {
    "empty": b"",
    "bom and crlf.txt": "\ufeffone\r\ntwo".encode(),
    "deep/er/né 🙂.md": prose(3000).encode(),
    "deep/large.txt": ("é" + prose(400_000)).encode(),
    "deep/large, then latin-1": prose(400_000).encode() + b"\xe9",
    "utf-16.txt": "text".encode("utf-16"),
    ".hidden/blob": noise(300_000),
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def read(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_a_folder_comes_back_byte_for_byte(db, tmp_path):
    seen, size = [], sum(map(len, FILES.values()))
    options = {"prefix": "site", "progress": lambda *pair: seen.append(pair)}
    report = db.import_folder(write(tmp_path / "in", FILES), message="first", **options)
    assert report == hropedb.FolderReport(len(FILES), size)
    assert seen == sorted(seen) and seen[-1] == (size, size)
    texts = {name for name in FILES if db.checkout(f"site/{name}").kind == "text"}
    assert texts == {"empty", "bom and crlf.txt", "deep/er/né 🙂.md", "deep/large.txt"}
    assert db.checkout("site/empty").message == "first"

    db.put("site2/not under the prefix", "x")
    seen.clear()
    assert db.extract(tmp_path / "out", **options) == report
    assert seen == sorted(seen) and seen[-1] == (size, size)
    assert read(tmp_path / "out") == FILES


def test_only_changed_files_make_snapshots(db, tmp_path):
    folder = write(tmp_path / "in", FILES)
    db.import_folder(folder)
    changed = {".hidden/blob": FILES[".hidden/blob"][:-1] + b"?", "empty": b"x", "new": b"y"}
    report = db.import_folder(write(folder, changed))
    assert (report.written, report.unchanged) == (3, len(FILES) - 2)
    assert db.stats().snapshots == len(FILES) + 3
    assert db.checkout(".hidden/blob").read() == changed[".hidden/blob"]


def test_many_small_files_take_few_commits(target, tmp_path, monkeypatch):
    files = {f"{n % 7}/{n}": b"%d" % n for n in range(1200)}
    commits, commit = [], target._service.commit
    monkeypatch.setattr(target._service, "commit", lambda ops: commits.append(1) or commit(ops))
    assert target.import_folder(write(tmp_path / "in", files)).written == len(files)
    assert len(commits) == 3


def test_what_can_not_be_imported_is_named_and_the_rest_is(tmp_path):
    folder = write(tmp_path / "in", {"fine": b"x", "line\nfeed": b"x", "tab\t/below": b"x"})
    write(tmp_path / "outside", {"private": b"x"})
    (folder / os.fsdecode(b"caf\xe9")).write_bytes(b"x")
    write(folder, {"/".join(["n" * 250] * 5): b"x"})
    (folder / "link").symlink_to(tmp_path / "outside/private")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    with hropedb.connect(folder / ".hropedb") as db:
        report = db.import_folder(folder)
        assert db.docs() == ["fine"]
        with pytest.raises(InvalidInputError, match="is a store"):
            db.import_folder(folder / ".hropedb")
        with pytest.raises(NotFoundError):
            db.import_folder(folder / "fine")
    assert set(report.skipped) == {"link", "loop", "pipe", ".hropedb"}
    assert report.failed.pop("caf\udce9") == "its name is not UTF-8"
    assert "name_bytes" in report.failed.pop("/".join(["n" * 250] * 5))
    assert set(report.failed) == {"line\nfeed", "tab\t"}


def test_a_document_keeps_its_kind(target, tmp_path):
    for name, content in {
        "text": "a",
        "nul": "a",
        "bytes": b"\xff",
        "tokens": [1],
        "odd": [1],
    }.items():
        target.put(name, content)
    target.put("no main", "a", branch="other")
    files = {
        "text": b"\xff",
        "nul": b"a\0",
        "bytes": b"now text",
        "tokens": b"\2\0\0\0",
        "odd": b"1",
    }
    report = target.import_folder(write(tmp_path / "in", files | {"no main": b"b"}))
    assert set(report.failed) == {"text", "odd", "no main"}
    assert "its document is text" in report.failed["text"]
    assert [target.checkout(name).read() for name in files] == ["a", "a\0", b"now text", [2], [1]]


def test_extracting_a_tag_or_a_time(target, tmp_path):
    first = target.create("a", "one").tag("v1")
    for name in ("a", "b"):
        target.put(name, "two")
    target.extract(tmp_path / "tag", at="v1")
    target.extract(tmp_path / "time", as_of=first.time)
    assert read(tmp_path / "tag") == read(tmp_path / "time") == {"a": b"one"}
    with pytest.raises(NotFoundError, match="'v2'"):
        target.extract(tmp_path / "none", at="v2")
    assert not (tmp_path / "none").exists()


def test_files_that_differ_stay_unless_told(target, tmp_path):
    folder = write(tmp_path / "out", {"same": b"1", "differs": b"mine", "extra": b"e"})
    (folder / "differs").chmod(0o750)
    for name in ("same", "differs"):
        target.put(name, "1")
    report = target.extract(folder)
    assert (report.written, report.unchanged, list(report.failed)) == (0, 1, ["differs"])
    assert target.extract(folder, overwrite=True).written == 1
    assert read(folder) == {"same": b"1", "differs": b"1", "extra": b"e"}
    assert (folder / "differs").stat().st_mode & 0o777 == 0o750


def test_nothing_is_written_outside_the_folder(tmp_path):
    outside = write(tmp_path / "outside", {"file": b"kept", "hard": b"kept"})
    (folder := tmp_path / "out").mkdir()
    (folder / "to folder").symlink_to(outside)
    (folder / "to file").symlink_to(outside / "file")
    (folder / "to nothing").symlink_to(outside / "new")
    (folder / "hard").hardlink_to(outside / "hard")
    os.mkfifo(folder / "pipe")
    written = ["to file", "to nothing", "hard", "pipe", "a", "..\\x", "~"]
    failed = [
        "to folder/file",
        "to folder/sub/new",
        "a/b",
        "n" * 300,
        ".hropedb/data.mdb",
        ".hropedb",
    ]
    with hropedb.connect(folder / ".hropedb") as db:
        for name in written + failed:
            db.put(name, "new")
        report = db.extract(folder, overwrite=True)
        with pytest.raises(InvalidInputError, match="is a store"):
            db.extract(folder / ".hropedb")
        assert db.verify().problems == []
    assert set(report.failed) == set(failed)
    assert [(folder / name).read_text() for name in written] == ["new"] * len(written)
    assert sorted(path.name for path in outside.iterdir()) == ["file", "hard"]
    assert read(outside) == {"file": b"kept", "hard": b"kept"}


def test_names_from_a_store_are_not_trusted(target, tmp_path, monkeypatch):
    target.put("a", "x")
    page = target._service.heads("", "main", None, None, 10)
    names = ["../escaped", "b/../../escaped", str(tmp_path / "escaped")]
    forged = page._replace(items=[page.items[0]._replace(doc=name) for name in names])
    monkeypatch.setattr(target._service, "heads", lambda *_: forged)
    assert list(target.extract(tmp_path / "out").failed) == names
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("is_linux", [True, False])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")], ids=repr)
def test_an_interruption_leaves_no_half_written_file(
    target, tmp_path, monkeypatch, fault, is_linux
):
    target.put("big", noise(3 << 20))
    folder = write(tmp_path / "out", {"big": b"old"})
    if not is_linux:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)

    def stop(done, total):
        if 0 < done < total:
            raise fault

    with pytest.raises(type(fault)):
        target.extract(folder, overwrite=True, progress=stop)
    assert read(folder) == {"big": b"old"}
    target.extract(folder, overwrite=True)
    assert read(folder) == {"big": noise(3 << 20)}
