import hropedb
from hropedb_server.auth import tokens
from tests.backends.http import serving


def test_a_folder_goes_through_two_stores_and_out_again(cli_for, tmp_path):
    here, there = cli_for("here"), cli_for("there")
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a.txt").write_text("one")
    (tmp_path / "in/link").symlink_to("sub")
    status, _, err = here.run("import", "in", "--prefix", "site", "-m", "why")
    assert (status, "'link' was not imported: it is a symbolic link" in err) == (0, True)
    assert here.json("push", "there")["created"] == 1
    there.put("site/sub/a.txt", b"two")
    assert b"advanced" in here("pull", "there", "site/sub/a.txt")
    assert here.json("extract", "out", "--prefix", "site/")["written"] == 1
    assert (tmp_path / "out/sub/a.txt").read_text() == "two"

    here.put("site/sub/a.txt", b"three")
    status, _, err = here.run("extract", "out", "--prefix", "site")
    assert (status, "overwrite" in err) == (1, True)
    here("extract", "out", "--prefix", "site", "--overwrite")
    assert (tmp_path / "out/sub/a.txt").read_text() == "three"


def test_a_refusal_is_named_and_fails_the_command(cli_for):
    here, there = cli_for("here"), cli_for("there")
    here.put("doc", b"ours")
    there.put("doc", b"theirs")
    status, out, err = here.run("push", "there", "--json")
    assert status == 1
    assert b'"refused": [{"doc": "doc", "ref": "main", "reason": "has diverged"}]' in out
    assert "'main' of 'doc' has diverged" in err


def test_a_mistyped_source_makes_no_store(cli_for, tmp_path):
    cli = cli_for("here")
    assert "no store" in cli.fails("pull", "mistyped")
    assert "no store" in cli.fails("push", "there")
    assert "mistyped" in cli.fails("import", "mistyped")
    assert list(tmp_path.iterdir()) == []


def test_each_token_goes_to_its_own_server(cli_for, tmp_path):
    with hropedb.connect("served") as db:
        secret = tokens.create(db._service.backend, "write")[1]
    cli_for("here").put("doc", b"x")
    with serving(tmp_path / "served") as url, serving(tmp_path / "open") as other:
        assert cli_for("here").json("--token", secret, "push", url)["created"] == 1
        assert "token" in cli_for(other).fails("--token", secret, "pull", url)
        assert cli_for(other).json("pull", url, "--remote-token", secret)["created"] == 1
