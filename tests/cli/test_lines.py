"""blame, revert, show, log's patches and graph, and the commands for chats."""

import re

import pytest


@pytest.fixture
def history(embedded):
    main = embedded.create("a", "one\n\ntwo\n", author="Ann", message="first")
    side = main.fork("side")
    side.replace("two", "TWO\x1b", message="theirs")
    main.replace("one", "ONE", message="ours\n\nin detail")
    main.merge(side, message="merged")
    main.fork("spare", at="side").append("three\n", message="apart")
    return main


def bare(output):
    """With no ids or times."""
    return re.sub(r"[0-9a-f]{12}  [-\d]+ [:\d]+  ", "", output.decode()).splitlines()


def test_the_graph_shows_where_branches_part_and_merge(cli, history):
    assert bare(cli("log", "a", "--graph", "--all")) == [
        "* (spare)  apart",
        "├─* (main)  merged",
        "│ * ours",
        "* │ (side)  theirs",
        "*─╯ Ann  first",
    ]
    assert bare(cli("log", "a", "--graph"))[0] == "*─╮ (main)  merged"
    assert "--json" in cli.fails("log", "a", "--graph", "--json")


def test_show_and_log_print_what_each_snapshot_changed(cli, history):
    shown = cli("show", "a", "main~1", "-U", 0).decode()
    assert "\n    ours\n\n    in detail\n\n" in shown and shown.endswith("@@\n-one\n+ONE\n")
    patches = [each["patch"] for each in cli.json("log", "a", "-p")]
    assert patches[1] == cli("diff", "a", "main~2", "main~1").decode()
    assert patches[-1] == "+one\n+\n+two\n" == cli.json("show", "a", "main~2")["patch"]
    assert all(patch.encode() in cli("log", "a", "-p") for patch in patches)


def test_blame_and_revert(cli, history):
    assert [line["author"] for line in cli.json("blame", "a")] == [None, "Ann", None]
    assert cli("blame", "a", "--stop", 1).decode().endswith(" 1  ONE\n")
    cli("revert", "a", "side")
    assert history.read() == "ONE\n\ntwo\n"


def test_the_commands_for_chats(cli, embedded):
    chat = embedded.chat("c")
    chat.append([{"role": "user", "content": "Hi\x1b"}, {"role": "assistant", "content": "A"}])
    chat.fork("retry", messages=1).append([{"role": "assistant", "content": "B"}])
    assert cli("chat", "tree", "c").decode().splitlines() == [
        "user: Hi\\x1b",
        "├─ assistant: A  (main)",
        "└─ assistant: B  (retry)",
    ]
    assert [turn["parent"] for turn in cli.json("chat", "tree", "c")] == [None, 0, 0]
    assert cli.json("chat", "turns", "c", "-n", 1)[0]["message"]["content"] == "A"
    assert cli.json("chat", "pop", "c", "-b", "retry")["content"] == "B"
    assert cli.json("chat", "clear", "c")["length"] == 0
    assert "no document" in cli.fails("chat", "clear", "typo")
