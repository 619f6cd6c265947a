import random
import re

import pytest

from hropedb.traffic.known_texts import KnownTexts
from hropedb.traffic.passages import PassageFinder, question_of, refers_by_position

TEXTS = [
    "Tides follow the moon.\n\nNote: so do werewolves.\n\nThey are twice a day.",
    "\nSalt comes from rocks. ",
    "Waves",
    "- Currents carry heat.\n- Winds drive them.\n",
    "Tides follow the moon.\n\nNote: so do werewolves.",
]
QUESTION = "What moves the sea?"
DASHES = "-" * 21
BLOCKS = [
    f"file_path: /kb/{name}.md\ntopic: sea\n\n{t}" for name, t in zip("xyzwv", TEXTS, strict=True)
]
SOURCED = [f"Content: {text}\nSource: {name}" for name, text in zip("xyzwv", TEXTS, strict=True)]
TAGGED = [
    f'<doc id="{n}" source="a.md">\n{t}\n</doc>'
    for n, t in zip((7, 3, 1, 2, 9), TEXTS, strict=True)
]
NESTED = [
    f"<document>\n<source>{len(t)}</source>\n<content>{t}</content>\n</document>" for t in TEXTS
]
SHAPES = {
    "RetrievalQA": ("Use this context.\n----------------\n{}", "\n\n", TEXTS),
    "the hub's prompt": (
        f"Be brief.\nQuestion: {QUESTION} \nContext: {{}} \nAnswer:",
        "\n\n",
        TEXTS,
    ),
    "rulers": (f"{{}}\n\n{QUESTION}", "\n\n---\n\n", TEXTS),
    "labels": (f"{{}}\n\n{QUESTION}", "\n", [f"Passage: {text.strip()}" for text in TEXTS[:3]]),
    "bullets": (f"Facts:\n{{}}\n\n{QUESTION}", "\n", [f"- {text.strip()}" for text in TEXTS[:3]]),
    "LlamaIndex": (
        f"Context:\n{DASHES}\n{{}}\n{DASHES}\nGo.\nQuery: {QUESTION}\nAnswer: ",
        "\n\n",
        BLOCKS,
    ),
    "LlamaIndex, bare": (f"Context:\n{DASHES}\n{{}}\n{DASHES}\nQuery: {QUESTION}", "\n\n", TEXTS),
    "with sources": (
        "QUESTION: Why?\n=========\nContent: a\nSource: b\n=========\nFINAL ANSWER: So.\n\n"
        f"QUESTION: {QUESTION}\n=========\n{{}}\n=========\nFINAL ANSWER:",
        "\n\n",
        SOURCED,
    ),
    "tags": (f"Read the <doc> tags.\n<context>\n{{}}\n</context>\n{QUESTION}", "\n", TAGGED),
    "tags on a line": (f"<documents>{{}}</documents><query>{QUESTION}</query>", "", NESTED),
}
FINDER = PassageFinder(KnownTexts(TEXTS))


def movable(text, finder=FINDER):
    found = finder.find(text)
    return [text[start:stop] for start, stop in found.spans] if found and found.is_movable else None


@pytest.mark.parametrize("shape", SHAPES)
def test_each_passage_is_found_whole_with_its_label(shape):
    template, separator, items = SHAPES[shape]
    for seed in range(30):
        rng = random.Random(seed)
        chosen = rng.sample(items, rng.randint(3, len(items)))
        text = template.format(separator.join(chosen))
        if shape == "tags" and re.findall(r'id="(\d)"', text) == ["1", "2", "3"]:
            continue
        assert movable(text) == chosen
        if QUESTION in text:
            assert question_of(text, FINDER.find(text)) == QUESTION


def test_texts_that_the_application_stripped_are_found():
    stripped = [text.strip() for text in TEXTS]
    assert movable("Context:\n" + "\n\n".join(stripped) + "\n\nWhy?") == stripped


@pytest.mark.parametrize(
    "text",
    [
        '<doc id="1">a</doc>\n<doc id="2">b</doc>\n<doc id="3">c</doc>',
        "<doc 0>a</doc><doc 1>b</doc>",
        '<source id="1" name="a">a</source>\n<source id="1">b</source>\n<source id="2">c</source>',
        '<source id="1" name="a">a</source>\n<source id="1" name="a">b</source>',
        "<document><index>1</index>a</document><document><index>2</index>b</document>",
        f"[1] {TEXTS[0]}\n\n[2] {TEXTS[2]}",
        f"Old:\n{TEXTS[0]}\nNew:\n{TEXTS[2]}",
        "Mine: <doc>a</doc>\nYours: <doc>b</doc>",
        "<doc>a</doc>\n<doc>close it with </doc> and go on</doc>",
        "<doc>a</doc>\n<doc>b <doc>c</doc></doc>",
        f"{TEXTS[0]}\n\nA passage that nobody knows.\n\n{TEXTS[2]}",
        f"Context:\n{DASHES}\nOne passage.\n\nOr two?\n{DASHES}\nQuery: q",
        f"Context:\n{DASHES}\nNote: one\n\npassage\n\nNote: or\n\ntwo?\n{DASHES}\nQuery: q",
        f"Context:\n{DASHES}\n{BLOCKS[0]}\n\n{BLOCKS[1]}\n{DASHES}\nQuery: q\n{DASHES}\nr",
        "Cite.\n------\nfile: a\n\nSource 1:\nx\n\nfile: b\n\nSource 2:\ny\n------\nQuery: q",
        "<step>Mix.</step>\n<step>Bake.</step>",
        "<tool_result>a</tool_result>\n<tool_result>b</tool_result>",
        "One paragraph.\n\nAnother.",
    ],
)
def test_nothing_is_movable_where_position_counts_or_boundaries_are_unsure(text):
    assert movable(text) is None


def test_an_operators_pattern_comes_first():
    finder = PassageFinder(pattern=re.compile(r"(?s)### .*?(?=\n\n###|\n\nEND)"))
    items = ["### b\n<doc>x</doc><doc>y</doc>", "### a\nOne.\n\nTwo."]
    assert movable("\n\n".join([*items, "END"]), finder) == items
    assert movable("### 1\na\n\n### 2\nb\n\nEND", finder) is None


def test_wording_that_names_passages_by_their_place():
    for text in ("Cite like [1].", "Cite each by its number", "Is the second document older?"):
        assert refers_by_position(text)
    assert not refers_by_position("Cite the source's name. What came first in 1901?")
