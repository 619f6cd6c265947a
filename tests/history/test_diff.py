import random
from collections import Counter
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.corpus import prose, versions
from hropedb import LimitError, limits
from hropedb.rope.calls import work_done
from hropedb.rope.content import flatten
from hropedb.rope.tree import RopeTree, as_tree, kind_of_content
from hropedb.versioning import alignment, regions
from hropedb.versioning.diff import diff
from tests import needs
from tests.history.oracles import apply, size


def tree(content):
    return as_tree(flat := flatten(content), kind_of_content(flat))


def counted_diff(a, b, unit=None):
    before = work_done()
    edits = diff(a, b, unit)
    after = work_done()
    for offset, delete, insert in edits:
        a = a.splice(offset, delete, flatten(insert), unit)
    assert a.fingerprint == b.fingerprint
    return edits, after.visited - before.visited + after.hashed - before.hashed


def scattered(a, count, insert="XYZ"):
    rng = random.Random(count)
    made = [(rng.randrange(a.length - 99), rng.randrange(8), insert[: n % 4]) for n in range(count)]
    for offset, delete, added in made:
        a = a.splice(offset, delete, flatten(added))
    return a, made


@settings(max_examples=300)
@given(*[st.text("ab\né©😀😁", max_size=30)] * 2, st.sampled_from([None, "byte", "utf16", "line"]))
def test_any_two_short_texts(old, new, unit):
    assert apply(old, diff(tree(old), tree(new), unit), unit) == new


def patchwork(rng, pieces):
    return "".join(rng.choice(pieces) * rng.choice([1, 1, 1, 2, 40]) for _ in range(12))


@pytest.mark.parametrize("limit", [None, "flat", "budget"])
def test_random_pairs_of_plain_and_repeated_pieces(monkeypatch, limit):
    if limit == "flat":
        monkeypatch.setattr(regions, "FLAT_BYTES", 500)
    if limit == "budget":
        monkeypatch.setattr(alignment, "_BUDGET", 40_000)
    for seed in range(40):
        rng = random.Random(seed)
        pieces = [prose(rng.choice([9, 400]), seed * 9 + n).replace("e", "é") for n in range(4)]
        pieces += ["\n" * 9, "😀" * 150, "same line\n" * 70]
        old = new = patchwork(rng, pieces)
        for _ in range(rng.randrange(1, 6)):
            at = rng.randrange(len(new) + 1)
            new = new[:at] + rng.choice([*pieces, ""]) + new[at + rng.choice([0, 1, 700]) :]
        new = patchwork(rng, pieces) if seed % 8 == 0 else new
        convert, unit = rng.choice(
            [
                (str, None),
                (str, "line"),
                (str, "utf16"),
                (str.encode, "line"),
                (lambda text: [0x01010101 * (ord(c) % 3) + ord(c) % 2 for c in text], None),
            ]
        )
        old, new = convert(old), convert(new)
        counted_diff(tree(old), tree(new), unit)


def test_the_work_follows_the_changes_and_not_the_size():
    costs = []
    for length in (200_000, 20_000_000):
        a = RopeTree.build("bytes", random.Random(0).randbytes(length))
        b, made = scattered(a, 10, b"XYZ")
        edits, nodes = counted_diff(a, b)
        assert size(edits) <= size(made)
        costs.append(nodes)
    assert costs[1] <= min(2.5 * costs[0], 400)


@pytest.mark.parametrize(
    "period", ["\0", "ab\n", "one line, again and again 😀\n", prose(50_000)], ids=len
)
def test_huge_repeated_content_is_not_read(period):
    a = tree(period).repeat((32 << 30) // len(period.encode()))
    b, made = scattered(a, 10)
    edits, nodes = counted_diff(a, b)
    assert size(edits) <= 2 * size(made)
    assert nodes < 50_000


def test_a_long_insertion_into_huge_repeated_content():
    a, foreign = tree("abc\n").repeat(1 << 30), prose(5_000_000).upper() + "!"
    edits, _ = counted_diff(a, a.splice(1 << 31, 0, "!" + foreign))
    assert edits == [(1 << 31, 0, "!" + foreign)]


def test_a_diff_too_large_to_hold_is_refused_at_once():
    before = work_done().visited
    with pytest.raises(LimitError, match=limits.DIFF_BYTES.name):
        diff(tree("a").repeat(1 << 35), tree("b").repeat(1 << 35))
    assert work_done().visited - before < 20_000


def test_unrelated_content_gives_few_edits():
    old, new = (random.Random(seed).randbytes(60_000) for seed in (1, 2))
    edits, _ = counted_diff(tree(old), tree(new))
    assert len(edits) < 100


def test_a_change_on_every_line_stays_tight():
    old = prose(150_000)
    edits, _ = counted_diff(tree(old), tree(old.replace("\n", "\r\n")))
    assert size(edits) == old.count("\n")


def test_a_moved_block_among_many_changes_costs_only_itself():
    lines = [f"line {number}\n" for number in range(12_000)]
    moved = lines[3000:] + lines[:3000]
    changed = [line.upper() if n % 20 == 0 else line for n, line in enumerate(moved)]
    edits, _ = counted_diff(tree("".join(lines)), tree("".join(changed)), "line")
    assert sum(edit.delete for edit in edits) == 3000 + 9000 // 20


def test_every_step_of_a_real_history():
    trees = [tree(v.decode()) for v in versions(needs.data("histories/art-of-command-line.tar.xz"))]
    inserted = Counter()
    for (a, b), unit in product(pairwise(trees), (None, "line")):
        inserted[unit] += sum(len(edit.insert) for edit in counted_diff(a, b, unit)[0])
    assert inserted[None] < inserted["line"] / 2
