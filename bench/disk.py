"""Real histories, one version a commit: the space that they take, and reading them back."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import loro
import pygit2

import hropedb
from bench import corpus
from bench.footprint import Footprint, folder_bytes
from bench.rows import Row, data, race
from bench.systems.pygit2 import AUTHOR

BACKUP_TOOLS = {
    "borg": (
        "borg init --encryption=none {repo}",
        "borg create --compression zstd,19 --chunker-params buzhash,9,16,11,63 {repo}::all .",
    ),
    "restic": ("restic init --repo {repo}", "restic backup --compression max --repo {repo} ."),
}


def run(command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


def in_hropedb(folder, versions):
    """The bytes before and after gc and compact, with the catalog caught up, and the ids."""
    footprint = Footprint(folder)
    with hropedb.connect(folder) as db:
        ids = [db.put(doc, content, kind="text").id for doc, content in versions]
        assert len(list(db.snapshots())) == len(versions)
    return footprint.as_written(), footprint.compacted(), ids


def in_git(folder, versions):
    """A branch for each document. The same three results."""
    repo, ids, heads = pygit2.init_repository(folder, bare=True), [], {}
    empty = folder_bytes(folder)
    for doc, content in versions:
        tree = repo.TreeBuilder()
        tree.insert("doc", repo.create_blob(content), pygit2.enums.FileMode.BLOB)
        ref = f"refs/heads/{doc}"
        ids.append(repo.create_commit(ref, AUTHOR, AUTHOR, "", tree.write(), heads.get(doc, [])))
        heads[doc] = ids[-1:]
    loose = folder_bytes(folder) - empty
    settings = ["-c", "repack.writeBitmaps=false", "-c", "gc.writeCommitGraph=false"]
    run(["git", *settings, "-C", folder, "gc", "--prune=now"])
    return loose, folder_bytes(folder) - empty, ids


def in_loro(versions):
    """One loro document for each, in whichever of its two encodings is smaller."""
    docs = {}
    for name, content in versions:
        doc = docs.setdefault(name, loro.LoroDoc())
        doc.get_text("doc").update(content.decode())
        doc.commit()
    modes = loro.ExportMode.Snapshot(), loro.ExportMode.Updates(loro.VersionVector())
    return sum(min(len(doc.export(mode)) for mode in modes) for doc in docs.values())


def in_backup(tool, scratch, versions):
    """All versions as files of one backup, which spares the tool its overhead for each."""
    files, repo = Path(mkdtemp(dir=scratch)), mkdtemp(dir=scratch)
    for number, (_, content) in enumerate(versions):
        (files / str(number)).write_bytes(content)
    cache = mkdtemp(dir=scratch)
    settings = {"RESTIC_PASSWORD": "bench", "RESTIC_CACHE_DIR": cache, "BORG_BASE_DIR": cache}
    sizes = []
    for command in BACKUP_TOOLS[tool]:
        run(
            [word.format(repo=repo) for word in command.split()],
            cwd=files,
            env=os.environ | settings,
        )
        sizes.append(folder_bytes(repo))
    return sizes[1] - sizes[0]


def in_sqlite(scratch, transcripts):
    path = Path(mkdtemp(dir=scratch), "messages.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE message (chat, turn, body)")
        db.executemany("INSERT INTO message VALUES (?, ?, ?)", transcripts)
    return path.stat().st_size


def read_back(work, ours, theirs, versions, our_ids, their_ids):
    order = random.Random(0).sample(range(len(versions)), len(versions))

    def from_hropedb():
        with hropedb.connect(ours) as db:
            return [db.checkout(versions[n][0], our_ids[n]).read_bytes() for n in order]

    def from_git():
        repo = pygit2.Repository(theirs)
        return [repo[their_ids[n]].tree["doc"].data for n in order]

    expected = [versions[n][1] for n in order]
    times = race(5, (from_hropedb, expected), (from_git, expected))
    return Row(work, "pygit2", *(taken / len(order) for taken in times))


def compare(name, versions, scratch):
    ours, theirs = mkdtemp(dir=scratch), mkdtemp(dir=scratch)
    untouched, size, our_ids = in_hropedb(ours, versions)
    loose, packed, their_ids = in_git(theirs, versions)
    sizes = {"git after gc": packed, "loro": in_loro(versions)}
    sizes |= {
        tool: in_backup(tool, scratch, versions) for tool in BACKUP_TOOLS if shutil.which(tool)
    }
    row = partial(Row, unit="B")
    for peer, other in sizes.items():
        yield row(f"Disk, {name}", peer, size, other)
    yield row(f"Disk with no gc, {name}", "loose git", untouched, loose)
    work = f"Read old packed versions in random order, {name}, each"
    yield read_back(work, ours, theirs, versions, our_ids, their_ids)


def rows(scratch):
    for name in ("commonmark-spec", "art-of-command-line"):
        versions = [(name, text) for text in corpus.versions(data(f"histories/{name}.tar.xz"))]
        yield from compare(name, versions, scratch)
    versions, messages = [], []
    for chat in corpus.transcripts(data("transcripts/tau-airline-gpt4o.jsonl.gz")):
        text = b""
        for turn, message in enumerate(chat["messages"]):
            line = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
            messages.append((chat["id"], turn, line))
            versions.append((f"runs/{chat['id']}", text := text + line.encode() + b"\n"))
    first, *rest = compare("tau-airline", versions, scratch)
    yield from (
        first._replace(against="SQLite, a row a message", theirs=in_sqlite(scratch, messages)),
        first,
        *rest,
    )
