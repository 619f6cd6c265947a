import json

import pytest


@pytest.fixture
def threads(cli):
    for name in ("users/1/a", "users/1/b", "users/10/a"):
        cli.put(name, b"text")
        cli("attrs", name, "status=open", f"title={name}", "stars=3")
    return cli


def test_attributes_and_listing(threads):
    cli = threads
    changed = cli.json("attrs", "users/1/a", "status=closed", "--unset", "title")
    assert changed == cli.json("attrs", "users/1/a") == {"status": "closed", "stars": 3}
    [first] = cli.json("ls", "--where", "status=open", "--order", "-updated", "-n", 1)
    assert (first["name"], first["snapshot"]["length"]) == ("users/10/a", 4)
    rest = cli.json("ls", "--order", "-updated", "--after", first["cursor"])
    assert [entry["name"] for entry in rest] == ["users/1/b"]
    cli("rm", "users/1/b")
    assert b"deleted" in cli("ls", "users/1/", "--deleted").splitlines()[-1]
    assert "KEY=VALUE" in cli.fails("attrs", "users/1/a", "-m", "nothing to set")


def test_labels(cli):
    one, two = (cli.put("prompt", text)["id"] for text in (b"v1", b"v2"))
    assert cli.json("label", "prompt", "live", "--at", "main~1")["id"] == one
    assert "expected" in cli.fails("label", "prompt", "live", "--expect", two)
    cli("label", "prompt", "live", "--expect", one)
    assert [row["name"] for row in cli.json("label", "prompt")] == ["live"]
    assert [move["snapshot"] for move in cli.json("reflog", "prompt", "live")] == [two, one]
    assert cli("cat", "prompt", "--at", "live~1") == b"v1"
    assert cli.json("protect", "live", "--prefix", "prompt") == {"live": ["prompt"]}
    assert cli.json("protect", "live", "--prefix", "prompt", "--remove") == {}


def test_erase_and_watch(threads):
    cli, erased = threads, {"documents": ["users/1/a", "users/1/b"]}
    assert cli.json("erase", "--prefix", "users/1", "--dry-run") == erased
    assert "empty" in cli.fails("erase", "")
    assert b"Erased 2 documents" in cli("erase", "users/1")
    lines = cli("watch", "users/1/", "--after", 0, "--timeout", 0, "--json").splitlines()
    events = [(event["doc"], event["is_purge"]) for event in map(json.loads, lines)]
    assert events == [(name, True) for name in erased["documents"]]
