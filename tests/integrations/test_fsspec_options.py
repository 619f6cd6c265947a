import errno

import fsspec
import pytest

import hropedb


@pytest.fixture
def forked(local):
    local.pipe({"d/f": b"main", "other": b"other"})
    for path in ("d/f", "other"):
        local.db.branch(path).fork("side")
    return local


def opened(fs, **options):
    with fs.open("d/f", "wb", **options) as file:
        file.write(b"other")


def put(fs, **options):
    with open(path := fs.storage_options["store"] + ".local", "wb") as file:  # noqa: PTH123
        file.write(b"other")
    fs.put(path, "d/f", **options)


WRITES = {
    "pipe": lambda fs, **options: fs.pipe("d/f", b"other", **options),
    "write_text": lambda fs, **options: fs.write_text("d/f", "other", **options),
    "copy": lambda fs, **options: fs.copy("other", "d/f", **options),
    "cp_file": lambda fs, **options: fs.cp_file("other", "d/f", **options),
    "open": opened,
    "put": put,
}


@pytest.mark.parametrize("given_to", ["call", "file system"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_goes_to_its_branch_with_its_options(forked, folder, write, given_to):
    options = {"branch": "side", "author": "agent"}
    if given_to == "call":
        WRITES[write](forked, **options)
    else:
        WRITES[write](fsspec.filesystem("hropedb", store=folder, **options))
    assert (forked.cat("d/f"), forked.cat("d/f", branch="side")) == (b"main", b"other")
    assert forked.db.checkout("d/f", "side").author == "agent"


@pytest.mark.parametrize("write", WRITES)
def test_a_misspelled_option_writes_nothing(forked, write):
    with pytest.raises(TypeError, match="takes no 'brunch'"):
        WRITES[write](forked, brunch="side")
    assert forked.cat("d/f") == b"main"


def test_reads_refuse_what_they_would_not_act_on(forked, folder):
    for read in (forked.cat, forked.info, forked.ls, forked.open, forked.exists, forked.du):
        with pytest.raises(TypeError, match="takes no 'version_id'"):
            read("d/f", version_id="1")
    with pytest.raises(TypeError, match="takes no 'expect'"):
        forked.open("d/f", expect="1")
    with pytest.raises(TypeError, match="takes no 'ref'"):
        fsspec.filesystem("hropedb", store=folder, ref="side")


@pytest.mark.parametrize("option", ["at", "branch"])
def test_every_step_of_a_read_is_of_the_version(forked, tmp_path, option):
    side = {option: "side"}
    forked.pipe("d/f", b"longer than main", branch="side")
    forked.pipe("d/only on main", b"x")
    assert forked.du("d", **side) == 16
    assert not forked.lexists("d/only on main", **side)
    assert forked.cat("d/*", **side) == {"d/f": b"longer than main"}
    forked.get("d", str(tmp_path / "got"), recursive=True, **side)
    assert [path.read_bytes() for path in (tmp_path / "got").iterdir()] == [b"longer than main"]


def test_nothing_is_removed_on_behalf_of_another_version(forked):
    for options, number in ({"branch": "side"}, errno.ENOTSUP), ({"at": "side"}, errno.EROFS):
        for call in (lambda o: forked.rm("d/f", **o), lambda o: forked.mv("d/f", "g", **o)):
            with pytest.raises(OSError, match="d/f") as raised:
                call(options)
            assert raised.value.errno == number
    with pytest.raises(hropedb.ConflictError):
        forked.rm("d/f", expect=forked.info("other")["snapshot"])
    assert forked.find("") == ["d/f", "other"]


def test_modes_of_pipe_and_put(forked):
    forked.pipe("d/f", b"+", mode="append")
    put(forked, mode="append")
    with pytest.raises(FileExistsError):
        put(forked, mode="create")
    with pytest.raises(ValueError, match="the mode is one of"):
        forked.pipe("d/f", b"", mode="ab")
    assert forked.cat("d/f") == b"main+other"


def test_a_file_opened_for_append_starts_at_its_end(forked, tmp_path):
    (tmp_path / "plain").write_bytes(b"main")
    with forked.open("d/f", "ab") as file, (tmp_path / "plain").open("ab") as plain:
        for data in (b"", b"more"):
            assert (file.write(data), file.tell()) == (plain.write(data), plain.tell())
    assert forked.cat("d/f") == b"mainmore"


def test_a_file_is_not_created_on_a_branch_that_has_it(forked):
    with pytest.raises(FileExistsError):
        forked.pipe("d/f", b"new", mode="create", branch="side")
    forked.pipe("new", b"new", mode="create", branch="side")
    assert forked.cat("new", branch="side") == b"new"
