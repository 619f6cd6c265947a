"""Trees beside the git command, on folders of 10,000 and 100,000 files, and on a real history.

Times are CPU seconds, of git's processes too. `python -m bench.trees 2000` tries other sizes.
"""

import os
import random
import resource
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import hropedb
from bench import corpus
from bench.footprint import Footprint, folder_bytes
from bench.rows import Row

SIZES = (10_000, 100_000)
ROUNDS = 9
HISTORY_END, HISTORY_STATES = "603c950", 150  # of this repository, up to release 1
SETTINGS = ["user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=0"]
SETTINGS += ["repack.writeBitmaps=false", "gc.writeCommitGraph=false"]

PEAK_MEMORY = """
import sys, hropedb
tree = hropedb.connect(sys.argv[1] + "/store").tree("t")
tree.save(sys.argv[1] + "/in")
tree.restore(sys.argv[1] + "/out")
"""


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(action, *arguments):
    start = cpu_seconds()
    action(*arguments)
    return cpu_seconds() - start


class Git:
    """A repository that lies beside its folder."""

    def __init__(self, home, folder):
        self.home, self._folder = home, folder
        self("init", "-q", "--template=")

    def __call__(self, *words):
        settings = [word for setting in SETTINGS for word in ("-c", setting)]
        places = [f"--git-dir={self.home}", f"--work-tree={self._folder}"]
        command, env = ["git", *settings, *places, *words], {"PATH": os.environ["PATH"]}
        return subprocess.run(
            command, cwd=self._folder, env=env, check=True, capture_output=True
        ).stdout

    def save(self):
        self("add", "-A")
        self("commit", "-q", "--allow-empty", "-m", "save")

    def packed_bytes(self):
        self("gc", "-q", "--prune=now")
        return folder_bytes(self.home / "objects")


def fill(folder, count):
    """Text files of about 2 KB, 25 to a folder, each different."""
    rng, text = random.Random(0), corpus.prose(4 << 20)
    paths = [f"part{n // 1000}/module{n // 25}/file{n}.txt" for n in range(count)]
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        starts = rng.sample(range(len(text) - 50), min(int(rng.lognormvariate(3.2, 1)) + 1, 2000))
        (folder / path).write_text("".join(text[at : at + 49] + "\n" for at in starts))
    return paths


def measure(scratch, count):
    """Pairs of costs, ours and git's, by the work."""
    folder, store, rng = scratch / "folder", scratch / "store", random.Random(1)
    paths, found = fill(folder, count), {}
    for path in paths:  # whoever read first would also pay for each file's access time
        (folder / path).read_bytes()
    git, footprint = Git(scratch / "git", folder), Footprint(store)
    with hropedb.connect(store) as db:
        tree = db.tree("t")
        found["First `save`"] = timed(tree.save, folder), timed(git.save)

        def race(work, ours, theirs):
            """Each round changes one file."""
            times = []
            for _ in range(ROUNDS):
                with (folder / (path := rng.choice(paths))).open("a") as file:
                    file.write("one more line\n")
                times.append((timed(ours, path), timed(theirs, path)))
            found[work] = tuple(map(statistics.median, zip(*times, strict=True)))

        race("`save` with one change", lambda _: tree.save(folder), lambda _: git.save())
        race(
            "One-file commit",
            lambda path: tree.commit({path: (folder / path).read_bytes()}),
            lambda path: (git("add", path), git("commit", "-q", "-m", "one")),
        )
        assert tree.status(folder) == []
        assert git("status", "--porcelain") == b""
        ours_ids = [snapshot.id for snapshot in tree.log(limit=2 * ROUNDS)]
        git_ids = git("rev-list", f"-{2 * ROUNDS}", "HEAD").decode().split()
        names = (f"fork{number}" for number in range(10_000))

        def our_diffs():
            pairs = pairwise(ours_ids)
            return [[c.path for c in db.tree("t", at=a).diff(b)] for a, b in pairs]

        def git_diffs():
            pairs = pairwise(git_ids)
            return [git("diff", "--name-only", a, b).decode().split() for a, b in pairs]

        assert our_diffs() == git_diffs()
        calls = len(git_ids) - 1
        for work, ours, theirs in [
            ("Diff of near trees", our_diffs, git_diffs),
            (
                "Fork",
                lambda: [tree.fork(next(names)) for _ in range(calls)],
                lambda: [git("branch", next(names)) for _ in range(calls)],
            ),
        ]:
            times = [(timed(ours) / calls, timed(theirs) / calls) for _ in range(3)]
            found[work] = tuple(map(statistics.median, zip(*times, strict=True)))
    found["Disk"] = footprint.compacted(), git.packed_bytes()
    return found


def real_history(scratch):
    """The bytes of this repository's states, in a store and in git."""
    folder, store = scratch / "folder", scratch / "store"
    folder.mkdir()
    listing = ["git", "rev-list", "--first-parent", f"-{HISTORY_STATES}", "--reverse", HISTORY_END]
    states = subprocess.run(listing, check=True, capture_output=True, text=True).stdout.split()
    git, footprint = Git(scratch / "git", folder), Footprint(store)
    env = os.environ | {"GIT_INDEX_FILE": str(scratch / "index")}
    with hropedb.connect(store) as db:
        for state in states:
            checkout = ["git", f"--work-tree={folder}", "read-tree", "-u", "--reset", state]
            subprocess.run(checkout, env=env, check=True)
            db.tree("t").save(folder, message="save")
            git.save()
    return len(states), footprint.compacted(), git.packed_bytes()


def peak_memory(scratch, size_bytes):
    """Of a process that saves and restores one file, without the store's mapped pages."""
    (scratch / "in").mkdir()
    with (scratch / "in/file").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(size_bytes >> 20))
    child, peak = subprocess.Popen([sys.executable, "-c", PEAK_MEMORY, scratch]), 0
    while child.poll() is None:
        lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.01)
    assert child.returncode == 0
    return peak << 10


def rows(scratch, sizes=SIZES):
    def in_scratch(work, *arguments):
        with TemporaryDirectory(dir=scratch) as own:
            return work(Path(own), *arguments)

    os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
    by_size = [in_scratch(measure, count) for count in sizes]
    for work in by_size[0]:
        unit = "B" if work == "Disk" else "s"
        for count, found in zip(sizes, by_size, strict=True):
            yield Row(f"{work}, {count:,} files", "git", *found[work], unit)
        if len(sizes) > 1 and work in ("One-file commit", "Diff of near trees", "Fork"):
            costs = by_size[-1][work][0], by_size[0][work][0]
            yield Row(f"{work}, {sizes[-1]:,} files", f"Itself, at {sizes[0]:,}", *costs)
    states, *costs = in_scratch(real_history)
    yield Row(f"Disk, {states} states of a real project", "git", *costs, "B")
    peaks = [in_scratch(peak_memory, megabytes << 20) for megabytes in (1024, 128)]
    yield Row("Memory to save and restore a file of 1 GiB", "Itself, at 128 MiB", *peaks, "B")


if __name__ == "__main__":
    from bench import report

    with TemporaryDirectory() as place:
        print(*report.table(rows(place, list(map(int, sys.argv[1:])) or SIZES)), sep="\n")
