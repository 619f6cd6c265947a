import json
import random

import pytest

from hropedb.errors import InvalidInputError
from hropedb.export.scoring import compare_answers, exact_match, f1, paired_interval
from hropedb.workload.gold import read_gold
from tests import needs


@pytest.mark.parametrize(
    ("answer", "golds", "exact", "overlap"),
    [
        (" The Denver Broncos.", ["Denver Broncos"], 1, 1),
        ("“Denver”", ["Carolina", "denver"], 1, 1),
        ("the Broncos of Denver", ["Denver Broncos"], 0, 0.8),
        ("no no no", ["no"], 0, 0.5),
        ("北京市", ["北京"], 0, 0.8),
        ("", ["Denver"], 0, 0),
        (".", [""], 1, 1),
    ],
)
def test_scores(answer, golds, exact, overlap):
    assert (exact_match(answer, golds), f1(answer, golds)) == (exact, pytest.approx(overlap))


@pytest.mark.parametrize(("count", "gains", "losses"), [(30, 0.02, 0.06), (300, 0.1, 0.05)])
def test_the_interval_covers_the_true_difference_95_times_in_100(count, gains, losses):
    rng, covered = random.Random(0), 0
    for _ in range(500):
        sample = rng.choices([1, -1, 0], [gains, losses, 1 - gains - losses], k=count)
        low, high = paired_interval(sample)
        covered += low <= gains - losses <= high
    assert covered >= 465 and (count < 100 or covered < 490)


def test_only_questions_that_both_runs_answered_are_compared():
    gold = {"1": ["x"], "2": ["y"], "3": ["z"]}
    report = compare_answers({"1": "x", "2": "y", "3": "z", "4": "w"}, {"1": "x", "2": "n"}, gold)
    score = report["exact_match"]
    assert (report["questions"], score["planned"], score["input_order"]) == (2, 1, 0.5)
    assert score["interval"][0] < 0 < score["difference"] == 0.5
    assert compare_answers({"4": "w"}, {"4": "w"}, gold) is None


QAS = [{"id": "q1", "answers": [{"text": "Paris, France"}, {"text": "Paris"}]}]
QAS.append({"id": "7", "answers": [{"text": "1066"}]})


@pytest.mark.parametrize(
    "content",
    [
        '{"id": "q1", "answers": ["Paris, France", "Paris"]}\n{"id": 7, "answer": 1066}\n',
        '{"q1": ["Paris, France", "Paris"], "7": "1066"}',
        '[{"qid": "q1", "answers": {"text": ["Paris, France", "Paris"]}}, {"id": 7, "gold": 1066}]',
        json.dumps({"version": "1.1", "data": [{"title": "t", "paragraphs": [{"qas": QAS}]}]}),
        '\ufeffID,Answer\r\nq1,"Paris, France"\r\nq1,Paris\r\n7,1066\r\n',
        "id\tanswers\nq1\t['Paris, France', 'Paris']\n7\t1066\n",
    ],
)
def test_gold_answers_however_they_were_saved(tmp_path, content):
    (path := tmp_path / "gold").write_text(content, newline="")
    assert read_gold(path) == {"q1": ["Paris, France", "Paris"], "7": ["1066"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"id": 1, "question": "Why?"}\n', "no record has `answers`"),
        ('{"id": 1, "answers": []}\n{"id": 2, "answers": [["a"]]}\n', "gold:2: an answer must be"),
        ("", "no record has `answers`"),
    ],
)
def test_a_bad_gold_file_is_refused(tmp_path, content, cause):
    (path := tmp_path / "gold").write_text(content)
    with pytest.raises(InvalidInputError, match=cause):
        read_gold(path)


def test_xquad():
    gold = read_gold(needs.data("qa/xquad.en.json.gz"))
    assert len(gold) == 1190 and gold["56beb4343aeaaa14008c925b"] == ["308"]
