"""Does the order of passages change a model's answers? Exact match and F1 on XQuAD, by order.

    python -m bench.answers ENGINE_URL ANSWERS_FILE [QUESTIONS]

It needs HROPEDB_DATA, with qa/xquad.en.json.gz. A prompt that several orders share is answered
once, and a second run resumes from ANSWERS_FILE. docs/reference/answers.md has the figures.
"""

import gzip
import hashlib
import json
import math
import os
import random
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from hropedb import export
from hropedb.cli.output import print_table
from hropedb.export.scoring import compare_answers

PASSAGES = 3
SYSTEM = (
    "Answer the question from the documents. Give only the answer, in as few words as possible.\n\n"
    "Question: Where was the treaty signed?\nShort answer: Lisbon\n\n"
    "Question: How many bridges cross the river?\nShort answer: seven"
)
# Numbered in every order, so that `--ranking` differs from free order by its note alone.
TEMPLATE = export.Template("{chunks}\nQuestion: {question}", "<doc {number}>\n{text}\n</doc>\n")
OPENING = "Short answer:"  # of the model's turn: without it, a small model writes sentences
PARAMS = {"max_tokens": 12, "stop": ["\n"]}
ORDERS = {
    "input order": {"method": "input"},
    "free order": {},
    "--pin 1": {"pin": 1},
    "--pin 1 --pin-at start": {"pin": 1, "pin_at": "start"},
    "--ranking": {"template": replace(TEMPLATE, ranking=True)},
}


def words(text):
    return re.findall(r"\w+", text.lower())


def bm25(paragraphs, k1=1.5, b=0.75):
    """A function from a question to the paragraphs' ids, most relevant first."""
    counts = {id: Counter(words(text)) for id, text in paragraphs.items()}
    mean = sum(count.total() for count in counts.values()) / len(counts)
    holders = Counter(word for count in counts.values() for word in count)
    rarity = {w: math.log(1 + (len(counts) - n + 0.5) / (n + 0.5)) for w, n in holders.items()}

    def score(asked, count):
        damping = k1 * (1 - b + b * count.total() / mean)
        return sum(rarity[w] * count[w] / (count[w] + damping) for w in asked if w in count)

    return lambda question: sorted(counts, key=lambda id: -score(words(question), counts[id]))


def workload(count):
    """The paragraphs, and all questions of random articles, until there are `count`."""
    with gzip.open(Path(os.environ["HROPEDB_DATA"], "qa", "xquad.en.json.gz")) as file:
        articles = json.load(file)["data"]
    paragraphs = {
        f"{article['title']}/{number}": paragraph["context"]
        for article in articles
        for number, paragraph in enumerate(article["paragraphs"])
    }
    retrieve = bm25(paragraphs)
    requests = []
    for article in random.Random(0).sample(articles, len(articles)):
        if len(requests) >= count:
            break
        requests += [
            {
                "id": asked["id"],
                "question": asked["question"],
                "chunks": retrieve(asked["question"])[:PASSAGES],
                "answers": [answer["text"] for answer in asked["answers"]],
            }
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    return requests, paragraphs


def name_of(prompt):
    return hashlib.sha256(json.dumps(prompt.messages).encode()).hexdigest()[:16]


def answer(layouts, engine, output):
    """Each distinct prompt's answer. In sorted order, every shared prefix is computed once."""
    distinct = {name_of(prompt): prompt for layout in layouts for prompt in layout}
    opening = engine.tokenizer.encode_plain(OPENING)
    prompts = [replace(p, id=name, token_ids=p.token_ids + opening) for name, p in distinct.items()]
    prompts.sort(key=lambda prompt: prompt.token_ids)
    return {r.id: r.text for r in export.run(prompts, engine, params=PARAMS, output=output)}


def print_scores(answers, gold):
    """`answers` maps each order, the input's first, to the answer to each question."""
    baseline, rows = next(iter(answers.values())), []
    for name, given in answers.items():
        report = compare_answers(given, baseline, gold)
        rows.append([name, f"{sum(given[id] == baseline[id] for id in given) / len(given):.0%}"])
        for score in (report["exact_match"], report["f1"]):
            low, high = (100 * end for end in score["interval"])
            change = f"{100 * score['difference']:+.1f} ({low:+.1f} to {high:+.1f})"
            rows[-1] += [f"{100 * score['planned']:.1f}", "" if given is baseline else change]
    header = [f"{len(baseline)} questions", "same answer", "exact match", "change", "F1", "change"]
    print_table(header, rows)


def main(url, output, count=300):
    requests, paragraphs = workload(int(count))
    with export.Engine(url) as engine:
        wording = {"tokenizer": engine.tokenizer, "system": SYSTEM, "template": TEMPLATE}
        layouts = {
            name: export.prompts(requests, paragraphs, **wording | options)
            for name, options in ORDERS.items()
        }
        texts = answer(layouts.values(), engine, output)
    answers = {
        name: {prompt.id: texts[name_of(prompt)] for prompt in layout}
        for name, layout in layouts.items()
    }
    print_scores(answers, {request["id"]: request["answers"] for request in requests})


if __name__ == "__main__":
    main(*sys.argv[1:])
