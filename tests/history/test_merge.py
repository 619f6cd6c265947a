import random
import shutil
import subprocess
from collections import Counter
from datetime import timedelta

import pytest

from bench.corpus import prose
from hropedb import MergeConflictError, Rope
from hropedb.rope.calls import work_done
from tests import needs
from tests.behaviour.test_merge import conflict_of, diverged
from tests.history.oracles import has_each_change_once


def merged_or_none(main, other):
    try:
        return main.merge(other).read()
    except MergeConflictError:
        return None


def git_merge(folder, base, ours, theirs):
    git = shutil.which("git") or needs.missing("install git")
    for name, text in {"ours": ours, "base": base, "theirs": theirs}.items():
        (folder / name).write_text(text)
    command = [git, "merge-file", "-p", "ours", "base", "theirs"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return None if done.returncode else done.stdout


def changed(rng, lines, fresh):
    lines = lines[:]
    for _ in range(rng.randrange(1, 5)):
        at = rng.randrange(len(lines) + 1)
        lines[at : at + rng.randrange(3)] = [fresh() for _ in range(rng.randrange(3))]
    return lines


@pytest.mark.parametrize("repeats", [0, 0.3])
def test_random_merges_agree_with_git(embedded, tmp_path, repeats):
    """Where lines repeat, two equally short diffs may put a change in different places."""
    rng, outcomes = random.Random(repeats), Counter()

    def fresh():
        if rng.random() < repeats:
            return rng.choice(["\n", "}\n", "end\n"])
        return rng.randbytes(rng.choice([8, 150])).hex() + "\n"

    for case in range(150):
        base = [fresh() for _ in range(rng.choice([8, 60]))]
        ours = changed(rng, base, fresh)
        theirs = changed(rng, ours if case % 5 == 0 else base, fresh)
        sides = ["".join(lines) for lines in (base, ours, theirs)]
        mine, gits = (
            merged_or_none(*diverged(embedded, *sides, str(case))),
            git_merge(tmp_path, *sides),
        )
        assert mine == gits or None in (mine, gits), case
        outcomes[mine is None, gits is None] += 1
    assert min(outcomes[True, True], outcomes[False, False]) > 30
    assert outcomes[True, False] + outcomes[False, True] <= (3 if repeats else 0)


def repetitive_sides(rng, common):
    """Blocks are repeated, dropped and changed. Half the time, the sides share such a change."""
    width = rng.choice([2, 2, 200])
    pool = [rng.randbytes(width).hex() + "\n" for _ in range(rng.choice([2, 3, 5]))]

    def lines(count):
        return [
            rng.choice(pool) if rng.random() < common else rng.randbytes(width).hex() + "\n"
            for _ in range(count)
        ]

    def edited(text, times):
        text = text[:]
        for _ in range(times):
            at, size = rng.randrange(len(text) + 1), rng.randrange(1, 5)
            block = text[at : at + size]
            rewritten = lines(rng.randrange(3)) + block[rng.randrange(3) :]
            text[at : at + size] = rng.choice([block * 2, [], rewritten, rewritten])
        return text

    blocks = (lines(rng.randrange(1, 5)) * rng.randrange(1, 4) for _ in range(rng.randrange(2, 7)))
    base = [line for block in blocks for line in block]
    both = edited(base, rng.randrange(2))
    return ["".join(side) for side in (base, *(edited(both, rng.randrange(1, 3)) for _ in "ab"))]


@pytest.mark.parametrize("common", [0.2, 0.9])
def test_among_repeats_no_change_is_doubled_or_lost(embedded, tmp_path, common):
    rng, outcomes = random.Random(common), Counter()
    for case in range(300):
        sides = repetitive_sides(rng, common)
        mine = merged_or_none(*diverged(embedded, *sides, str(case)))
        gits = git_merge(tmp_path, *sides)
        is_git_sound = gits is not None and has_each_change_once(*sides, gits)
        if mine is None:
            outcomes["needless conflict" if is_git_sound else "conflict"] += 1
        else:
            is_in_place = mine == gits and len(set(map(len, sides))) == 1
            assert is_in_place or has_each_change_once(*sides, mine), case
            outcomes["clean"] += 1
    assert min(outcomes["clean"], outcomes["conflict"]) > 90
    assert outcomes["needless conflict"] <= 6


@pytest.mark.parametrize("width", [1, 700])
@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        pytest.param("axyxyz", "axyxyxyz", "Axyxyxyz", id="both add a copy"),
        pytest.param("axyxyxyz", "axyxyz", "Axyxyz", id="both drop a copy"),
        pytest.param("axyxyxyz", "axyxyz", "Axyxyxyxyz", id="one adds and one drops"),
    ],
)
def test_a_repeat_that_an_edit_beside_it_displaces_conflicts(embedded, base, ours, theirs, width):
    sides = ["".join(letter * width + "\n" for letter in side) for side in (base, ours, theirs)]
    regions = conflict_of(*diverged(embedded, *sides)).regions
    assert "".join(getattr(region, "ours", region) for region in regions) == sides[1]
    assert "".join(getattr(region, "theirs", region) for region in regions) == sides[2]


def test_a_repeat_beside_an_edit_that_both_sides_made_lands_once(embedded):
    base, ours, theirs = ("\n".join(side) for side in ("axyxyz", "AxyxyxyZ", "axyxyxyZ"))
    assert merged_or_none(*diverged(embedded, base, ours, theirs)) == ours


@pytest.mark.parametrize(
    "sides",
    [
        (b"axxz", b"axxxz", b"Axxxz"),
        (b"abcdabcdeeedfcdfc", b"abcdaacdeeedfcdfcdfc", b"abcdaacdeeaddfcdfc"),
    ],
    ids=["side by side", "among small changes"],
)
def test_tokens_that_both_sides_repeat_beside_an_edit_conflict(embedded, sides):
    main, other = diverged(embedded, *map(list, sides))
    assert merged_or_none(main, other) is None


def test_both_sides_may_overwrite_lines_of_one_run(embedded):
    main, other = diverged(embedded, "0\n" * 5, "0\n1\n0\n0\n0\n", "0\n0\n0\n2\n0\n")
    assert main.merge(other).read() == "0\n1\n0\n2\n0\n"


def test_the_same_insertion_on_both_sides_lands_once_wherever_the_nodes_are_cut(embedded):
    for seed in range(20):
        start, block, end = (prose(3000, 3 * seed + n) + "\n" for n in range(3))
        base, both = start + block * 2 + end, start + block * 3 + end
        main, other = diverged(
            embedded, base, "top\n" + both, both[:1500] + "!" + both[1500:], str(seed)
        )
        assert main.merge(other).read() == "top\n" + both[:1500] + "!" + both[1500:]


@pytest.mark.parametrize("period", ["one line again\n", prose(300_000) + "\n"], ids=len)
def test_a_merge_in_a_huge_document_reads_little(embedded, period):
    base = Rope(period) * ((4 << 30) // len(period))
    early, late = (len(base) // len(period) // 3 * len(period) * n for n in (1, 2))
    theirs = base.splice(late, 0, "theirs\n")
    main, other = diverged(embedded, base, base.splice(early, 0, "ours\n"), theirs)
    before = work_done().visited
    assert main.merge(other).fingerprint == theirs.splice(early, 0, "ours\n").fingerprint
    assert work_done().visited - before < 5000


def test_a_ladder_of_criss_cross_merges_costs_the_same_at_every_rung(embedded):
    main, other = diverged(embedded, "0\n-\n0\n", "1\n-\n0\n", "0\n-\n1\n")
    costs = []
    for step in range(1, 20):
        ours, theirs, before = main.head, other.head, work_done().hashed
        assert main.merge(theirs).read() == other.merge(ours).read() == f"{step}\n-\n{step}\n"
        costs.append(work_done().hashed - before)
        main.edit([(0, 1, f"{step + 1}\n")], unit="line")
        other.edit([(2, 1, f"{step + 1}\n")], unit="line")
    assert costs[-1] <= costs[2]


def test_three_merge_bases(embedded):
    main = embedded.create("doc", "a\n-\nb\n-\nc\n")
    other, *sides = main.fork_many(["other", "x", "y", "z"])
    for number, side in enumerate(sides):
        side.edit([(4 * number, 1, side.name)])
    for branch, order in ((main, sides), (other, sides[::-1])):
        for side in order:
            branch.merge(side)
    main.write("a\n-\ny\n-\nc\n")
    other.write("x\n-\nb\n-\nz\n")
    assert main.merge(other).read() == "a\n-\nb\n-\nc\n"


def test_bases_whose_own_base_is_gone_never_hide_a_change(embedded):
    main, other = diverged(embedded, "a\n-\nb\n", "A\n-\nb\n", "a\n-\nB\n")
    ours, theirs = main.head, other.head
    main.merge(theirs, resolved="a\n-\nB\n")
    other.merge(ours, resolved="A\n-\nb\n")
    embedded.set_retention(keep_last=3, undo_window=timedelta(0))
    assert embedded.gc().snapshots == 1
    assert merged_or_none(main, other) is None
