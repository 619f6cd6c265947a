"""Blame against two oracles: lines that carry their own origin, and git."""

import random
import subprocess
from contextlib import suppress

import pytest

from bench import corpus
from hropedb import MergeConflictError
from tests import needs


@pytest.mark.parametrize("seed", range(8))
def test_every_line_is_traced_through_edits_and_merges(embedded, seed):
    rng, made_by = random.Random(seed), {}
    filler = corpus.prose(4000).replace("\n", " ") * (seed % 4 == 0)  # a large document

    def write(branch, lines):
        snapshot = embedded.put("a", "".join(lines), branch=branch)
        for line in lines:
            made_by.setdefault(line, snapshot.id)

    write("main", [f"first {n} {filler}\n" for n in range(60)])
    branches = [embedded.branch("a"), *embedded.branch("a").fork_many(["x", "y"])]
    for step in range(60):
        branch = rng.choice(branches)
        if rng.random() < 0.25:
            with suppress(MergeConflictError):
                branch.merge(rng.choice(branches))
            continue
        lines = branch.read().splitlines(keepends=True)
        for part in range(rng.randint(1, 2)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randint(0, 2)] = [
                f"{step} {part} {n}\n" for n in range(rng.randint(0, 3))
            ]
        write(branch.name, lines)
    for branch in branches:
        expected = [made_by[line] for line in branch.read().splitlines(keepends=True)]
        assert [line.snapshot for line in branch.blame()] == expected
        for _ in range(10):
            start, stop = sorted(rng.choices(range(len(expected) + 1), k=2))
            assert [line.snapshot for line in branch.blame(start, stop)] == expected[start:stop]


def git_blame(folder, versions, *flags):
    """For each line of the last version, the number of the version that git blames."""
    script = b"".join(
        b"commit refs/heads/main\ncommitter a <a> %d +0000\ndata 0\nM 644 inline f\ndata %d\n%b\n"
        % (number + 1, len(version), version)
        for number, version in enumerate(versions)
    )
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=script, check=True)
    blame = ["git", "-C", folder, "blame", *flags, "--line-porcelain", "main", "f"]
    out = subprocess.check_output(blame)
    return [int(n.split()[1]) - 1 for n in out.split(b"\n") if n.startswith(b"committer-time ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"), [("art-of-command-line", ()), ("commonmark-spec", ("--minimal",))]
)
def test_real_histories_agree_with_git(embedded, tmp_path, name, flags):
    """One version of the spec moves 340 lines, which git's default takes for 3,400 new ones."""
    versions = list(corpus.versions(needs.data(f"histories/{name}.tar.xz")))
    numbers = {embedded.put("a", version).id: n for n, version in enumerate(versions)}
    pairs = zip(
        embedded.checkout("a").blame(), git_blame(tmp_path / "git", versions, *flags), strict=True
    )
    agreed = [numbers[line.snapshot] == theirs for line, theirs in pairs if line.text.strip()]
    assert sum(agreed) >= 0.95 * len(agreed)
