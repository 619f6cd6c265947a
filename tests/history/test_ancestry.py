"""The shortcuts of a merge give what the long way gives."""

import random

import pytest

from hropedb import MergeConflictError
from hropedb.rope.tree import RopeTree
from hropedb.versioning import ancestry, shortcuts
from hropedb.versioning.patching import apply_isolated_hunks


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 8, 2))
def test_merge_bases_are_those_of_the_definition(embedded, monkeypatch, seed):
    monkeypatch.setattr(shortcuts, "_SAMPLED_BELOW", "60")
    monkeypatch.setattr(shortcuts, "_MIN_STEPS", 1)
    monkeypatch.setattr(ancestry, "_REMEMBERED_SIZES", range(1, 1000))
    rng, main = random.Random(seed), embedded.create("doc", "")
    branches = [main, *main.fork_many(list("abcd"))]
    reach = {main.head.id: {main.head.id}}

    def bases(ours, theirs):
        def work(view):
            doc = view.document("doc")
            return ancestry.merge_bases(view.reader, doc, ours._record, theirs._record)

        return {record.id for record in embedded._service.read_transaction(work)}

    for _ in range(100):
        ours, theirs = main if rng.random() < 0.5 else rng.choice(branches), rng.choice(branches)
        common = reach[ours.head.id] & reach[theirs.head.id]
        below = set().union(*(reach[each] - {each} for each in common))
        assert bases(ours.head, theirs.head) == common - below
        is_merge = rng.random() < seed / 10
        made = ours.merge(theirs, resolved="") if is_merge else ours.append("x")
        reach[made.id] = {made.id}.union(*(reach[parent] for parent in made.parents))


def patched(base, ours, theirs):
    tree = apply_isolated_hunks(*(RopeTree.build("text", t.encode()) for t in (base, ours, theirs)))
    return None if tree is None else tree.read(0, tree.size_bytes).decode()


@pytest.mark.slow
def test_isolated_hunks_land_as_in_a_three_way_merge(embedded):
    rng, applied, refused = random.Random(0), 0, 0

    def edited(lines, side):
        lines = list(lines)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randint(0, 2)] = rng.choices(
                [f"{side}\n", "\n"], k=rng.randint(0, 2)
            )
        return "".join(lines)

    for number in range(300):
        lines = [
            rng.choice([f"line {n}\n", f"line {n}\n", "\n"]) for n in range(rng.randint(0, 16))
        ]
        texts = ["".join(lines), edited(lines, "ours"), edited(lines, "theirs")]
        texts = [text.removesuffix("\n") for text in texts] if number % 3 == 0 else texts
        if (result := patched(*texts)) is not None:
            main = embedded.create(f"doc{number}", texts[0])
            main.fork("theirs").write(texts[2])
            main.write(texts[1])
            try:
                assert main.merge("theirs").read() == result
                applied += 1
            except MergeConflictError:  # its diffs chose other repeats to align
                refused += 1
    assert applied > 50
    assert refused < 3
