"""grep and blame, beside git on the same content, in CPU time of a fresh connection.

    python -m bench lines

The store is opened anew for each search, so nothing is cached, and every node is decompressed and
checked against its hash. git reads its packed objects. The rate in each row's name is ours.
"""

import json
import resource
import subprocess
import time
from pathlib import Path
from statistics import median

import hropedb
from bench import corpus
from bench.rows import Row, data

ROUNDS = 3


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def compare(ours, theirs):
    """Both give a count, which must agree."""
    times = [], []
    for _ in range(ROUNDS):
        counts = set()
        for taken, action in zip(times, (ours, theirs), strict=True):
            began = cpu_seconds()
            counts.add(action())
            taken.append(cpu_seconds() - began)
        assert len(counts) == 1, counts
    return list(map(median, times))


def repository(folder, commits):
    """Each commit is a mapping from paths to bytes."""
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    script = b"".join(
        b"commit refs/heads/main\ncommitter a <a> %d +0000\ndata 0\n" % (number + 1)
        + b"".join(
            b"M 644 inline %b\ndata %d\n%b\n" % (p.encode(), len(c), c) for p, c in files.items()
        )
        for number, files in enumerate(commits)
    )
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=script, check=True)


def git_lines(folder, *words):
    return subprocess.run(["git", "-C", folder, *words], capture_output=True).stdout.count(b"\n")


def chats(count, size):
    """Distinct conversations of prose, with messages of 500 characters."""
    for number in range(count):
        text = corpus.prose(size, seed=number)
        said = (text[at : at + 500] for at in range(0, size, 500))
        yield "".join(json.dumps({"role": "user", "content": each}) + "\n" for each in said)


def searches(folder, name, contents):
    files = {
        f"d/{n}": (text + '{"role":"user","content":"refund 77"}\n').encode()
        for n, text in enumerate(contents)
    }
    with hropedb.connect(folder / "store") as db:
        for doc, content in files.items():
            db.put(doc, content, kind="text")
    repository(folder / "git", [files])
    megabytes = sum(map(len, files.values())) / 1e6
    for sort, pattern in (("text", "refund 77"), ("pattern", "re[a-z]+ [0-9]7")):

        def ours(pattern=pattern, regex=sort == "pattern"):
            with hropedb.connect(folder / "store") as db:
                return sum(1 for _ in db.grep(pattern, regex=regex))

        times = compare(ours, lambda p=pattern: git_lines(folder / "git", "grep", "-E", p, "main"))
        yield Row(
            f"grep for a {sort} in {name} ({megabytes / times[0]:.0f} MB/s)", "git grep", *times
        )


def blames(folder):
    versions = list(corpus.versions(data("histories/art-of-command-line.tar.xz")))
    with hropedb.connect(folder / "store") as db:
        for version in versions:
            db.put("f", version, kind="text")
    repository(folder / "git", ({"f": version} for version in versions))

    def ours():
        with hropedb.connect(folder / "store") as db:
            return len(db.checkout("f").blame())

    times = compare(ours, lambda: git_lines(folder / "git", "blame", "main", "f"))
    yield Row(f"blame of {len(versions)} versions", "git blame", *times)


def rows(scratch):
    folder = Path(scratch)
    yield from searches(
        folder / "large", "4 texts of 16 MB", (corpus.prose(16_000_000, n) + "\n" for n in range(4))
    )
    yield from searches(folder / "chats", "1,000 chats of 30 KB", chats(1000, 30_000))
    yield from blames(folder / "blame")
