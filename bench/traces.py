"""Real keystrokes, replayed in memory."""

from functools import partial

import loro

from bench import corpus
from bench.rows import Row, data, race
from bench.systems import hashrope
from hropedb import Rope


def with_rope(first, edits):
    rope = Rope(first)
    for offset, delete, insert in edits:
        rope = rope.splice(offset, delete, insert)
    return rope.read()


def with_loro(first, edits):
    doc = loro.LoroDoc()
    text = doc.get_text("doc")
    text.insert(0, first)
    for offset, delete, insert in edits:
        text.splice(offset, delete, insert)
        doc.commit()
    return text.to_string()


def with_hashrope(first, edits):
    rope = hashrope.build(first.encode())
    for edit in edits:
        rope = hashrope.splice(rope, *edit)
    return hashrope.hashrope.rope_to_bytes(rope).decode()


def in_bytes(text, edits):
    """hashrope counts bytes. The offsets are converted for it before the clock starts."""
    for offset, delete, insert in edits:
        before, removed = text[:offset], text[offset : offset + delete]
        yield len(before.encode()), len(removed.encode()), insert.encode()
        text = before + insert + text[offset + delete :]


def rows(scratch):
    times = []
    for name in corpus.TRACES:
        first, edits, last = corpus.editing_trace(data(f"editing/{name}.json.gz"))
        quick = race(
            5,
            (partial(with_rope, first, edits), last),
            (lambda first=first, edits=edits: Rope(first).edit(edits).read(), last),
            (partial(with_loro, first, edits), last),
        )
        slow = race(1, (partial(with_hashrope, first, list(in_bytes(first, edits))), last))
        times.append([len(edits), *quick, *slow])
    count, *totals = map(sum, zip(*times, strict=True))
    each, at_once, by_loro, by_hashrope = (total / count for total in totals)
    yield Row("Editing traces, one version an edit, per edit", "hashrope", each, by_hashrope)
    yield Row("Editing traces, one version an edit, per edit", "loro", each, by_loro)
    yield Row("Editing traces as one `edit` call, per edit", "loro", at_once, by_loro)
