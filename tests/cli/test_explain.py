import json
import re
from pathlib import Path

import pytest

from bench.corpus import prose

HOSTILE = "<script>alert(1)</script>\x1b[2J\u202e$title"


@pytest.fixture
def log(cli):
    prompts = [f"{HOSTILE} {1000 + number} {HOSTILE}\n{prose(2000)}" for number in range(6)]
    Path("log.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in prompts))
    return "log.jsonl"


def test_json_has_the_figures_and_the_causes(cli, log):
    report = cli.json("explain", log)
    (cause,) = report["causes"]
    assert (report["requests"], report["reported_cached_tokens"]) == (6, None)
    assert (cause["cause"], cause["where"], cause["requests"]) == ("volatile_text", "prompt", 5)
    assert cause["tokens_lost"] == pytest.approx(5 * 510, rel=0.02)


def test_the_screen_points_at_the_character_and_keeps_text_as_text(cli, log):
    screen = cli("explain", log).decode()
    lines = screen.splitlines()
    at = next(number for number, line in enumerate(lines) if "^ character" in line)
    column = lines[at].index("^")
    assert lines[at - 2][column - 3 : column] == lines[at - 1][column - 3 : column] == "100"
    assert lines[at - 2][column] != lines[at - 1][column]
    assert "estimated" in screen and not re.search("[\x1b\u202e]", screen)


def test_the_page_loads_nothing_and_keeps_text_as_text(cli, log):
    cli("explain", log, "--report", "page.html")
    page = Path("page.html").read_text()
    assert "&lt;script&gt;" in page and page.count("<svg") == 2
    assert not re.search("<script|src=|https?:|[\x1b\u202e]", page)
    assert "is an input" in cli.fails("explain", log, "--report", log)


def test_fail_under(cli, log):
    assert "under 90.0%" in cli.fails("explain", log, "--fail-under", "0.9")
    clean = json.dumps({"prompt": prose(2000)}).encode() + b"\n"
    assert cli.json("explain", "-", "--fail-under", "0.9", stdin=clean * 3)["causes"] == []
