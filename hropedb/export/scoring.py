"""Scores answers against gold ones as SQuAD does, and compares two runs question by question."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

_ARTICLES = frozenset(("a", "an", "the"))
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")
_NORMAL_QUANTILE = 1.96


def words(answer: str) -> list[str]:
    """Without case, punctuation or English articles. A Chinese or Japanese character is a word."""
    kept = (
        character
        for character in unicodedata.normalize("NFKC", answer).casefold()
        if character not in string.punctuation and unicodedata.category(character)[0] != "P"
    )
    return [word for word in _WORD.findall("".join(kept)) if word not in _ARTICLES]


def exact_match(answer: str, golds: Iterable[str]) -> float:
    return float(words(answer) in map(words, golds))


def f1(answer: str, golds: Iterable[str]) -> float:
    """The harmonic mean of precision and recall in words, against the gold answer that is best."""
    given = Counter(words(answer))
    return max(
        2 * (given & gold).total() / total if (total := given.total() + gold.total()) else 1.0
        for gold in map(Counter, map(words, golds))
    )


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% confidence interval for the mean of differences from -1 to 1.

    It is Agresti and Min's: two imagined pairs are added, half of which differ, so that a few
    questions with equal scores don't pass for proof that nothing changes.
    """
    count = len(differences) + 2
    mean = sum(differences) / count
    variance = (sum(each * each for each in differences) + 1) / count - mean * mean
    margin = _NORMAL_QUANTILE * math.sqrt(variance / count)
    return max(mean - margin, -1.0), min(mean + margin, 1.0)


def compare_answers(
    planned: Mapping[str, str | None],
    input_order: Mapping[str, str | None],
    gold: Mapping[str, Sequence[str]],
) -> dict[str, Any] | None:
    """Both runs' scores, from 0 to 1, on the ids that all three have. None if there are none."""
    triples = [
        (one, other, golds)
        for id, golds in gold.items()
        if (one := planned.get(id)) is not None and (other := input_order.get(id)) is not None
    ]
    if not triples:
        return None
    report: dict[str, Any] = {"questions": len(triples)}
    for score in (exact_match, f1):
        pairs = [(score(one, golds), score(other, golds)) for one, other, golds in triples]
        differences = [one - other for one, other in pairs]
        report[score.__name__] = {
            "planned": fmean(one for one, _ in pairs),
            "input_order": fmean(other for _, other in pairs),
            "difference": fmean(differences),
            "interval": paired_interval(differences),
        }
    return report
