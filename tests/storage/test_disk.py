"""What content costs on disk."""

import io
import os
import random
import subprocess

import pytest

import hropedb
from bench import corpus
from bench.footprint import Footprint, folder_bytes
from hropedb.storage.reachability import list_packs
from tests import needs


@pytest.fixture
def used(folder):
    return Footprint(folder)


def git_sizes(folder, versions):
    """The objects of the same history in git: loose, and after gc."""

    def git(*arguments, **options):
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", "-C", folder, *arguments], check=True, env=environment, **options)

    commit = (
        b"commit refs/heads/main\ncommitter a <a> %d +0000\ndata 0\nM 644 inline f\ndata %d\n%b\n"
    )
    script = b"".join(commit % (time, len(text), text) for time, text in enumerate(versions))
    folder.mkdir()
    git("init", "--quiet", "--bare")
    git("-c", "fastimport.unpackLimit=100000", "fast-import", "--quiet", input=script)
    loose = folder_bytes(folder / "objects")
    git("gc", "--quiet")
    return loose, folder_bytes(folder / "objects")


@pytest.mark.parametrize("name", ["commonmark-spec", "art-of-command-line"])
def test_a_real_history_is_about_as_small_as_in_packed_git(embedded, used, tmp_path, name):
    versions = list(corpus.versions(needs.data(f"histories/{name}.tar.xz")))
    snapshots = [embedded.put(name, text, kind="text") for text in versions]
    loose, packed = git_sizes(tmp_path / "git", versions)
    if name == "commonmark-spec":
        assert used.as_written() < loose / 4
    assert used.compacted() < 1.25 * packed
    assert [snapshot.read_bytes() for snapshot in snapshots] == versions


def test_transcripts_take_less_than_in_the_best_peer(embedded, used):
    for transcript in corpus.transcripts(needs.data("transcripts/tau-airline-gpt4o.jsonl.gz")):
        chat = embedded.chat(f"runs/{transcript['id']}")
        for message in transcript["messages"]:
            chat.append([message])
    assert used.compacted() < 2_790_000


def test_random_bytes_cost_little_more_than_their_size_and_a_near_copy_very_little(embedded, used):
    rng = random.Random(0)
    data = bytearray(rng.randbytes(40_000_000))
    embedded.put("first", io.BytesIO(data))
    first = used.compacted()
    assert first < 1.1 * len(data)
    for _ in range(100):
        at = rng.randrange(len(data))
        data[at:at] = rng.randbytes(50)
    assert (
        embedded.put("another name", io.BytesIO(data)).fingerprint == hropedb.Rope(data).fingerprint
    )
    assert used.compacted() - first < 1_000_000


def test_gc_rewrites_only_the_packs_of_an_upload_that_hold_garbage(embedded):
    main = embedded.create("doc", corpus.prose(3_000_000))
    before = set(list_packs(embedded._service.backend, with_loose=False))
    expected = main.edit([(1_500_000, 5000, "")]).read()
    embedded.set_retention(keep_last=1)
    assert embedded.gc().nodes > 0
    assert 0 < len(before - set(list_packs(embedded._service.backend, with_loose=False))) < 6
    assert (main.read(), embedded.verify().problems) == (expected, [])
