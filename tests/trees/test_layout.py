"""The stored form, against an encoder written from docs/format.md, and the work that it takes."""

import io
import random
import struct
from hashlib import sha256

import msgpack
import pytest

import hropedb
from hropedb.protocol import operations as ops
from hropedb.rope.calls import work_done
from tests.trees.support import commit

MODES = ["file", "executable", "link"]


def rank(path):
    bits = f"{int.from_bytes(sha256(path.encode()).digest()[:8]):064b}"
    return (len(bits) - len(bits.lstrip("0"))) // 5


def encoded(state):
    paths = sorted(state, key=str.encode)

    def page(level, paths):
        """Its row in its parent, and its bytes after those of all the pages below it."""
        rows, below, group = [], b"", []
        for path in paths:
            mode, content = state[path]
            group.append(path)
            if not level:
                rows.append([path, MODES.index(mode), len(content), sha256(content).digest()])
            elif rank(path) >= level or path == paths[-1]:
                row, data = page(level - 1, group)
                rows, below, group = [*rows, row], below + data, []
        own, size = msgpack.packb(rows), sum(row[2] for row in rows)
        row = [paths[-1:] and paths[-1], len(paths), size, sha256(own).digest()]
        return [*row, len(below + own), len(own)], below + own

    top = max(map(rank, paths), default=0)
    row, index = page(top, paths)
    contents = b"".join(state[path][1] for path in paths)
    return b"hropedb tree 1\n" + contents + index + struct.pack(">BIQ", top, row[5], row[4])


BY_RANK = {}
for number in range(60_000):
    BY_RANK.setdefault(rank(f"{number % 7}/é{number}"), []).append(f"{number % 7}/é{number}")


@pytest.mark.parametrize("seed", range(4))
def test_the_bytes_depend_on_the_files_alone(embedded, seed):
    rng, state, tree = random.Random(seed), {}, embedded.tree("t")
    pool = [path for level, count in enumerate([40, 12, 5, 1]) for path in BY_RANK[level][:count]]
    before = tree.commit({})
    for _ in range(120):
        old, share_deleted = dict(state), rng.choice([0, 0.5, 1])
        changes = {}
        for path in rng.sample(pool, rng.choice([1, 1, 2, 8, len(pool) - 1])):
            if rng.random() >= share_deleted:
                content = rng.randbytes(rng.choice([0, 5, 2000]))
                changes[path] = state[path] = rng.choice(MODES[:2]), content
            elif state.pop(path, None):
                changes[path] = None
        after = commit(tree, changes)
        assert after.read() == encoded(state)
        assert after.fingerprint == hropedb.Rope(encoded(state)).fingerprint
        changed = sorted(path for path in old | state if old.get(path) != state.get(path))
        found = embedded.tree("t", at=before).diff(after, renames=False)
        assert [change.path for change in found] == changed
        prefix = f"{rng.randrange(7)}/"
        assert tree.files(prefix) == sorted(path for path in state if path.startswith(prefix))
        before = after


def test_a_known_tree_has_a_known_fingerprint(embedded):
    files = {f"f{number}": str(number) for number in range(100)}
    made = embedded.tree("t").commit(files, modes={"f1": "executable", "f2": "link"})
    assert made.fingerprint == "6b47b03ac1e0847c0a5cbcedf154735f28de6235f699fcb22fe9e19e5f26d5b6"


@pytest.mark.slow
def test_a_commit_a_diff_and_a_read_do_not_grow_with_the_tree(embedded):
    def work(count):
        tree = embedded.tree(f"t{count}")
        paths = [f"d{number % 100}/f{number}" for number in range(count)]
        old, start = tree.commit({path: path * 9 for path in paths}), work_done()
        for path in paths[:: count // 20]:
            new = tree.commit({path: "new"})
            assert [c.path for c in embedded.tree(old.doc, at=old).diff(new)] == [path]
            old = new
            assert tree.read(path) == b"new"
        return sum(work_done()) - sum(start)

    assert work(40_000) < 2.5 * work(2_000)


def test_a_document_is_never_taken_for_a_tree(db):
    saved = db.tree("t").commit({"a": "1"}, meta={"turn": 1})
    assert (saved.is_tree, saved.meta) == (True, {"turn": 1})
    mark = {"hropedb.tree": saved.fingerprint[:16]}
    db.put("same bytes", saved.span(), meta=saved.meta)
    db.put("same meta", b"other", meta=mark)
    assert db.checkout("same meta").meta == mark
    for name in ("same bytes", "same meta"):
        assert not db.append(name, b"").is_tree
        tree = db.tree(name)
        for call in (tree.files, lambda t=tree: t.read("a"), lambda t=tree: t.commit({"a": "2"})):
            with pytest.raises(hropedb.InvalidInputError, match="is a document, not a tree"):
                call()


def test_a_malformed_archive_is_refused(embedded):
    def send(archive):
        embedded._service.commit([ops.CommitTree("t", archive=io.BytesIO(archive))])

    for path in ("../up", "/etc/passwd", "a/.git/hooks/x", "a//b"):
        with pytest.raises(hropedb.InvalidInputError, match="segment"):
            send(encoded({path: ("file", b"x")}))
    good = encoded(dict.fromkeys(BY_RANK[0][:2] + BY_RANK[1][:1], ("file", b"x")))
    refused = 0
    for at in range(len(good)):
        try:
            send(good[:at] + bytes([good[at] ^ 0x81]) + good[at + 1 :])
        except (hropedb.InvalidInputError, hropedb.LimitError):
            refused += 1
        else:
            tree = embedded.tree("t")
            assert all(len(tree.read(path)) == 1 for path in tree.files())
    assert refused > 50
