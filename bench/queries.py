"""Diff, prefix search, and the start of the command line."""

import compileall
import random
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import hropedb
from bench import corpus
from bench.rows import Row, race
from bench.systems import common_prefix


def diff_row(scratch):
    folder, rng = Path(mkdtemp(dir=scratch)), random.Random(0)
    old = new = corpus.prose(100_000_000)
    for at in sorted(rng.sample(range(len(old)), 10)):
        new = new[:at] + "CHANGED" + new[at + 3 :]
    (folder / "old").write_text(old)
    (folder / "new").write_text(new)
    with hropedb.connect(folder / "store") as db:
        ids = db.put("doc", old).id, db.put("doc", new).id
    ropes = hropedb.Rope(old), hropedb.Rope(new)

    def ours():
        with hropedb.connect(folder / "store") as db:
            return db.diff(*(db.checkout("doc", snapshot) for snapshot in ids))

    def git():
        command = ["git", "diff", "--no-index", "old", "new"]
        return subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout

    times = race(
        5,
        (ours, lambda edits: ropes[0].edit(edits) == ropes[1]),
        (git, lambda patch: patch.count(b"CHANGED") == 10),
    )
    return Row("Diff of 100 MB with 10 changes, cold", "`git diff` of two files", *times)


def match_row(scratch, heads=100_000):
    rng = random.Random(0)
    prompts = [corpus.prose(3000, seed) for seed in range(50)]
    texts = [rng.choice(prompts) + corpus.prose(600, seed) for seed in range(heads)]
    with hropedb.connect(mkdtemp(dir=scratch)) as db:
        for start in range(0, heads, 2000):
            with db.transaction() as tx:
                for number in range(start, start + 2000):
                    tx.put(f"runs/{number}", texts[number])
        wanted = [text[:-100] + "?!" for text in rng.sample(texts, 200)]
        lengths = [len(text) - 2 for text in wanted]

        def match():
            return [db.match(text).length for text in wanted]

        match()
        assert max(common_prefix(text, wanted[0]) for text in texts) == lengths[0]
        (taken,) = race(
            5,
            (
                match,
                lambda found: all(0 <= a - b <= 1 for a, b in zip(found, lengths, strict=True)),
            ),
        )
    return Row(f"`match` among {heads:,} heads, warm", "", taken / len(wanted), None)


def start_row(scratch):
    folder = mkdtemp(dir=scratch)
    with hropedb.connect(folder) as db:
        db.put("doc", "Hello")
    compileall.compile_dir(Path(hropedb.__file__).parent, quiet=1)  # as pip does when it installs
    cat = [Path(sys.executable).with_name("hropedb"), "--store", folder, "cat", "doc"]
    ours, bare = race(
        15,
        (lambda: subprocess.check_output(cat), b"Hello"),
        (lambda: subprocess.check_output([sys.executable, "-c", ""]), b""),
    )
    return Row("`hropedb cat`", "Python's start-up alone", ours, bare)


def rows(scratch):
    yield from (measure(scratch) for measure in (diff_row, match_row, start_row))
