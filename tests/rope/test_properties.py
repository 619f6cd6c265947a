"""Every operation against plain values. test_tiny_nodes.py runs this file again, on deep trees."""

import os
import random

import pytest
from hypothesis import given, settings

from hropedb import InvalidInputError, Rope
from hropedb.rope.tree import RopeTree
from tests import reference
from tests.rope import model
from tests.rope.model import assert_is, boundaries, kinds, seeds

IS_TINY = "HROPEDB_TINY_NODES" in os.environ
SIZE = 400 if IS_TINY else 12_000
many = settings(max_examples=300 if IS_TINY else 40)


def some_range(rng, content, unit):
    offsets = boundaries(content, unit)
    start, stop = sorted(rng.choices(list(offsets), k=2))
    if rng.random() < 0.5:
        stop = rng.choice([offset for offset in offsets if start <= offset <= start + 4])
    return start, stop, offsets[start], offsets[stop]


@many
@given(kinds, seeds)
def test_the_tree_is_the_one_that_the_format_describes(kind, seed):
    content = model.content(kind, random.Random(seed), SIZE * 4)
    sizes = reference.TINY_SIZES if IS_TINY else reference.SIZES
    assert Rope(content).fingerprint == reference.fingerprint(kind, model.as_bytes(content), sizes)


@many
@given(kinds, seeds)
def test_splice_read_and_slice_in_every_unit(kind, seed):
    rng = random.Random(seed)
    content = model.content(kind, rng, SIZE)
    rope = Rope(content)
    for unit in model.UNITS[kind]:
        start, stop, i, j = some_range(rng, content, unit)
        assert rope.measure(unit) == max(boundaries(content, unit))
        assert rope.read(start, stop, unit=unit) == content[i:j]
        assert_is(rope.slice(start, stop, unit=unit), content[i:j])
        insert = model.content(kind, rng, rng.choice([4, SIZE]))
        before = rope, content
        rope = rope.splice(start, stop - start, rng.choice([insert, Rope(insert)]), unit=unit)
        content = content[:i] + insert + content[j:]
        assert_is(rope, content)
        assert_is(*before)


@many
@given(kinds, seeds)
def test_a_list_of_edits_is_each_in_turn(kind, seed):
    rng = random.Random(seed)
    first = content = model.content(kind, rng, SIZE // 4)
    unit, edits = rng.choice([None, *model.UNITS[kind]]), []
    for _ in range(rng.randrange(12)):
        start, stop, i, j = some_range(rng, content, unit)
        insert = model.content(kind, rng, rng.choice([4, SIZE // 4]))
        edits.append((start, stop - start, Rope(insert) if rng.random() < 0.1 else insert))
        content = content[:i] + insert + content[j:]
    assert_is(Rope(first).edit(edits, unit=unit), content)


@many
@given(kinds, seeds)
def test_concatenate_repeat_and_subscript(kind, seed):
    rng = random.Random(seed)
    a, b = model.content(kind, rng, SIZE), model.content(kind, rng, SIZE)
    for joined in (Rope(a) + Rope(b), Rope(a) + b, a + Rope(b)):
        assert_is(joined, a + b)
    period = a[: rng.choice([1, 3, 17, 64, SIZE])]
    times = rng.randrange(-1, 2 + 40 * SIZE // max(len(period), 1))
    repeated, plain = Rope(period) * times, period * times
    assert_is(repeated, plain)
    at = rng.randint(0, len(plain))
    assert_is(repeated.splice(at, 0, b[:3]), plain[:at] + b[:3] + plain[at:])
    i, j = (rng.choice([None, rng.randint(-len(a) - 2, len(a) + 2)]) for _ in "ij")
    assert_is(Rope(a)[i:j], a[i:j])
    if a:
        at = rng.randrange(-len(a), len(a))
        assert Rope(a)[at] == a[at]


@many
@given(kinds, seeds)
def test_lcp_order_and_equality(kind, seed):
    rng = random.Random(seed)
    common = model.content(kind, rng, SIZE)
    a, b = (common + model.content(kind, rng, rng.choice([2, SIZE])) for _ in "ab")
    for unit in model.UNITS[kind]:
        assert Rope(a).lcp(Rope(b), unit=unit) == model.lcp(a, b, unit)
    assert (Rope(a) == Rope(b)) == (a == b)
    x, y = (RopeTree.build(kind, model.as_bytes(content)) for content in (a, b))
    assert x.compare(y) == (a > b) - (a < b)


@many
@given(kinds, seeds)
def test_an_offset_inside_an_item_or_past_the_end_is_an_error(kind, seed):
    rng = random.Random(seed)
    content = model.content(kind, rng, SIZE)
    rope = Rope(content)
    for unit in model.UNITS[kind]:
        valid = boundaries(content, unit)
        inside = [offset for offset in range(max(valid)) if offset not in valid]
        for offset in rng.sample(inside, min(len(inside), 5)):
            with pytest.raises(InvalidInputError, match="inside"):
                rope.splice(offset, 0, content[:1], unit=unit)
        with pytest.raises(InvalidInputError, match="out of range"):
            rope.read(0, max(valid) + 1, unit=unit)
        with pytest.raises(InvalidInputError, match="out of range"):
            rope.edit([(0, 0, content[:0]), (max(valid), 1, content[:0])], unit=unit)


@many
@given(seeds)
def test_utf8_is_judged_as_python_judges_it(seed):
    rng = random.Random(seed)
    edges = [
        0x7F,
        0x80,
        0x8F,
        0x90,
        0x9F,
        0xA0,
        0xBF,
        0xC1,
        0xC2,
        0xE0,
        0xED,
        0xEF,
        0xF0,
        0xF4,
        0xF5,
    ]
    for _ in range(200):
        data = b"a" * rng.randrange(70) + bytes(rng.choices(edges, k=rng.randint(1, 4)))
        try:
            text = data.decode()
        except UnicodeDecodeError as error:
            with pytest.raises(InvalidInputError, match=f"invalid UTF-8 at byte {error.start}$"):
                Rope(data, kind="text")
        else:
            assert Rope(data, kind="text") == Rope(text)
