import gzip
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import hropedb
from hropedb.planner import icicle
from tests.planner.oracle import prefixes, spelled, trie_cost

REQUESTS = spelled("abc bca cad ef")
WEIGHTS = {"a": 100, "b": 200, "c": 300, "d": 400, "e": 500, "f": 600}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def run(tmp_path):
    requests = ({"id": f"q{n}", "chunks": c, "question": "why?"} for n, c in enumerate(REQUESTS))
    (tmp_path / "log.jsonl").write_text(lines(requests))
    (tmp_path / "chunks.jsonl").write_text(
        lines({"id": c, "tokens": n} for c, n in WEIGHTS.items())
    )

    def run(arguments, status=0, stdin=b""):
        command = [sys.executable, "-m", "hropedb", "plan", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True)
        assert done.returncode == status, done.stderr
        return done.stdout.decode(), done.stderr.decode()

    return run


def test_the_table_needs_no_store_and_no_chunks(run, tmp_path):
    out, err = run("log.jsonl")
    assert re.search(r"input order +11 +0.0%", out)
    assert re.search(r"auto +6 +45.5%\s+lower bound +6 ", out)
    assert "is optimal" in out
    assert "count chunks" in out
    assert (err, len(list(tmp_path.iterdir()))) == ("", 2)


def test_json_and_the_planned_file_agree(run, tmp_path):
    log = gzip.compress((tmp_path / "log.jsonl").read_bytes())
    figures = json.loads(run("- --chunks chunks.jsonl --json -o out.jsonl", stdin=log)[0])
    planned = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert figures["cost"] == figures["lower_bound"] == sum(WEIGHTS.values())
    assert figures["cost"] == trie_cost([request["chunks"] for request in planned], WEIGHTS)
    assert figures["baseline_cost"] == trie_cost(REQUESTS, WEIGHTS)
    order = hropedb.plan(REQUESTS, WEIGHTS).schedule
    assert [(r["id"], r["question"]) for r in planned] == [(f"q{n}", "why?") for n in order]


def test_text_without_counts_is_estimated_and_says_so(run, tmp_path):
    (tmp_path / "texts.jsonl").write_text(lines({"id": c, "text": "x" * 40} for c in WEIGHTS))
    out, _ = run("log.jsonl --chunks texts.jsonl -k 2")
    assert re.search(r"input order +80 ", out)
    assert "estimated tokens" in out


def test_chunks_from_the_store(run, tmp_path):
    with hropedb.connect(tmp_path / ".hropedb") as db:
        for name in "abcde":
            db.put(name, "x" * 4 * WEIGHTS[name])
    assert json.loads(run("log.jsonl --from-store --limit 3 --json")[0])["cost"] == 1000
    assert "log.jsonl:4: chunk 'f' is not in the store" in run("log.jsonl --from-store", 1)[1]


def test_pins_that_lose_are_warned_of(run):
    _, err = run("- --pin 1", stdin=lines(spelled("ab ac ad")).encode())
    assert "pinning 1 costs 50.0% more than the input order" in err
    assert "--pin-at start" in err


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("- --chunks chunks.jsonl", b'["a"]\n["z"]\n', "standard input:2: chunk 'z' is not in"),
        ("absent.jsonl", b"", "absent.jsonl: No such file"),
        ("log.jsonl --method best", b"", "method must be one of"),
        ("log.jsonl -o log.jsonl", b"", "would be overwritten"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, stdin, message):
    out, err = run(arguments, 1, stdin)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("count", [0, 12])
def test_the_report_is_self_contained_and_ids_stay_text(run, tmp_path, count):
    name = "</title></svg><script>alert(1)</script> $cost"
    run("- --report page.html", stdin=lines([n, name] for n in range(count)).encode())
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert [tag for tag, _ in tags].count("script") == 1
    assert {a.get("src") or a.get("href") for _, a in tags} == {None, "data:,"}
    assert any(name in text for text in texts) == bool(count)
    assert [tag for tag, _ in tags].count("table") == 3


def test_the_icicle_has_a_bar_over_each_shared_node():
    orders = spelled("abc abd ab e ac ef abc")
    bars, columns = icicle.arrange(orders, WEIGHTS)
    drawn = {(bar.chunk, bar.top, frozenset(columns[bar.left :][: bar.width])) for bar in bars}
    expected = set()
    for prefix in prefixes(orders):
        users = frozenset(n for n, o in enumerate(orders) if tuple(o[: len(prefix)]) == prefix)
        if len(users) > 1:
            expected.add((prefix[-1], sum(WEIGHTS[c] for c in prefix[:-1]), users))
    assert drawn == expected
