import json
import random


def test_retention_and_gc(anywhere):
    cli = anywhere
    for number in range(4):
        cli.put("runs/1", b"version %d" % number)
    cli("retention", "runs/", "--keep-last", 1, "--max-idle", "2w")
    rule = {"keep_last": 1, "max_age": None, "max_idle": 14 * 86_400, "undo_window": 5400}
    assert cli.json("retention", "runs/", "--undo-window", "1.5h") == {"runs/": rule}
    assert cli("retention").split()[-5:] == b"runs/ 1 - 14d 90m".split()
    assert cli.json("gc", "--dry-run")["snapshots"] == 3
    assert cli.json("stats")["snapshots"] == 4
    assert cli("gc").startswith(b"Dropped")
    assert cli.json("stats", "runs/")["logical_bytes"] == 9
    assert cli("verify").startswith(b"Checked 1 snapshot ")
    assert cli.json("retention", "runs/", "--clear") == {}


def test_compact_and_backup(cli, cli_for):
    cli.put("kept", b"kept")
    cli.put("large", random.Random(0).randbytes(2_000_000))
    before = cli.json("stats")["disk_bytes"]
    for words in ("rm large --purge", "gc", "compact", "backup copy"):
        cli(*words.split())
    assert cli.json("stats")["disk_bytes"] < before - 1_500_000
    assert cli_for("copy")("cat", "kept") == b"kept"
    assert "not empty" in cli.fails("backup", "copy")
    assert cli.json("compact") == {"compacted": True}
    assert cli.json("backup", "again") == {"folder": "again"}


def test_verify_names_the_damage_and_fails(cli, folder):
    content = random.Random(0).randbytes(300)
    snapshot = cli.put("doc", content)["id"]
    data = folder / "data.mdb"
    data.write_bytes(data.read_bytes().replace(content, content[::-1]))
    status, out, err = cli.run("verify")
    assert status == 1
    assert "problem" in err
    assert f"affects {snapshot[:12]} of doc".encode() in out
    problems = json.loads(cli.run("verify", "--json").out)["problems"]
    assert [["doc", snapshot]] in [problem["snapshots"] for problem in problems]
    assert cli.run("cat", "doc")[:2] == (1, b"")


def test_a_revoked_token_is_named_in_json(cli):
    made = cli.json("token", "create", "--rights", "read")
    assert cli.json("token", "revoke", made["id"]) == {"revoked": made["id"]}


def test_a_folder_may_begin_with_a_tilde_that_names_no_user(cli_for, tmp_path):
    cli = cli_for("~no-such-user")
    cli.put("doc", b"text")
    cli("extract", "~no-such-files")
    cli("backup", "~no-such-copy")
    assert (tmp_path / "~no-such-files/doc").read_bytes() == b"text"
    assert cli.json("import", "~no-such-files")["unchanged"] == 1
    assert cli_for("~no-such-copy")("cat", "doc") == b"text"


def test_a_quota_is_set_listed_and_cleared(cli):
    cli("init")
    cli("quota", "--prefix", "b", "--max-bytes", "1KiB")
    assert cli.json("quota", "--prefix", "a/", "--max-bytes", "1.5MB") == {
        "a": {"max_bytes": 1_500_000, "used_bytes": 0}
    }
    assert b"1,024" in cli("quota")
    for wrong in (["--max-bytes", "lots"], ["--max-bytes", "-1"], ["--max-bytes", "1", "--clear"]):
        assert cli.run("quota", *wrong).status == 2
    cli("quota", "--prefix", "a", "--clear")
    assert list(cli.json("quota")) == ["b"]
