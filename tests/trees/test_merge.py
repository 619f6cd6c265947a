"""Merges, and seeded random histories beside git's."""

import random

import pytest

import hropedb
from hropedb import Conflict, TreeConflictError
from tests.trees.support import commit, in_tree, lay_out, on_disk

MODES = ["file", "executable"]


def text(name, changed=()):
    return "".join(f"{name} {'CHANGED' if n in changed else 'line'} {n}\n" for n in range(12))


def test_every_conflict_is_reported_at_once_and_can_be_resolved(db):
    ours = db.tree("t")
    base = {name: text(name) for name in ("lines", "kept", "gone", "moved", "typed", "clean")}
    ours.commit(base | {"binary": b"\0a"})
    theirs = ours.fork("side")
    head = ours.commit(
        {"lines": "ours\n", "kept": "edited", "gone": None, "binary": b"\0b", "both": "1"}
        | {"path": "file", "typed": "elsewhere", "same": "=", "clean": text("clean", [0])},
        renames={"moved": "left"},
        modes={"typed": "link"},
    )
    theirs.commit(
        {"lines": "theirs\n", "kept": None, "gone": "edited", "binary": b"\0c", "both": "2"}
        | {"path/below": "", "typed": "edited", "same": "=", "cleaner": text("clean", [9])},
        renames={"moved": "right", "clean": "cleaner"},
        modes={"cleaner": "executable"},
    )
    with pytest.raises(hropedb.MergeConflictError, match="add/add") as caught:
        ours.merge(theirs)
    assert [conflict[:3] for conflict in caught.value.conflicts] == [
        ("binary", "binary", None),
        ("both", "add/add", None),
        ("gone", "delete/edit", None),
        ("kept", "edit/delete", None),
        ("left", "rename/rename", "right"),
        ("lines", "content", None),
        ("path", "file/folder", None),
        ("right", "rename/rename", "left"),
        ("typed", "mode", None),
    ]
    lines = Conflict(0, text("lines").encode(), b"ours\n", b"theirs\n")
    assert caught.value.conflicts[5].regions == [lines]
    assert (ours.head, caught.value.ours) == (head, head.id)

    resolved = {conflict.path: None for conflict in caught.value.conflicts}
    with pytest.raises(TreeConflictError) as caught:
        ours.merge(theirs, resolved=resolved | {"path": "still a file"})
    assert [conflict.path for conflict in caught.value.conflicts] == ["path"]
    merged = ours.merge(theirs, resolved=resolved | {"binary": bytes(300_000)})
    assert merged.parents == (head.id, theirs.head.id)
    assert in_tree(ours) == {
        "binary": ("file", bytes(300_000)),
        "cleaner": ("executable", text("clean", [0, 9]).encode()),
        "path/below": ("file", b""),
        "same": ("file", b"="),
    }
    assert ours.merge(theirs) == merged == theirs.merge(ours)


def test_after_a_criss_cross_a_disagreement_is_still_a_conflict(embedded):
    ours = embedded.tree("t")
    ours.commit({"a": "base\n", "b": text("b")})
    theirs = ours.fork("side")
    one = ours.commit({"a": "ours\n", "b": text("b", [0])})
    other = theirs.commit({"a": "theirs\n", "b": text("b", [9])})
    ours.merge(other, resolved={"a": "ours\n"})
    theirs.merge(one, resolved={"a": "theirs\n"})
    theirs.commit({"b": text("b", [9])})
    with pytest.raises(TreeConflictError) as caught:
        ours.merge(theirs)
    assert [conflict.path for conflict in caught.value.conflicts] == ["a"]
    ours.merge(theirs, resolved={"a": "agreed\n"})
    assert ours.read("b") == text("b", [9]).encode()


def random_changes(rng, state):
    """Every line is unique, so that there is one right answer about lines and renames."""
    state, changes = dict(state), {}

    def line():
        return b"%x\n" % rng.getrandbits(96)

    for _ in range(rng.randint(1, 4)):
        new = "/".join(rng.choices("abcde", k=rng.choice([1, 2, 2, 3])))
        is_free = not any(f"{p}/".startswith(f"{new}/") or new.startswith(f"{p}/") for p in state)
        path = rng.choice(sorted(state)) if len(state) > 4 else None
        action = rng.choice(["add", "delete", "rename", "mode", "edit", "edit"]) if path else "add"
        mode, content = state.get(path, (None, None))
        step = {}
        if action == "add" and is_free:
            step[new] = rng.choices(
                [("file", b"".join(line() for _ in range(40))), ("link", line()[:-1])], [9, 1]
            )[0]
        elif action == "delete":
            step[path] = None
        elif action == "rename" and is_free:
            step = {path: None, new: (mode, content)}
        elif action == "mode" and mode in MODES:
            step[path] = MODES[1 - MODES.index(mode)], content
        elif action == "edit" and mode in MODES:
            lines, at = content.splitlines(keepends=True), rng.randrange(38)
            lines[at : at + rng.randint(0, 1)] = [line()]
            step[path] = mode, b"".join(lines)
        changes |= step
        state = {path: value for path, value in (state | step).items() if value}
    return state


def changes_between(old, new):
    return {path: new.get(path) for path in old | new if old.get(path) != new.get(path)}


def git_diff(git, old, new):
    words = iter(git.names("diff", "-M", "--name-status", old, new))
    names = {"A": "added", "D": "deleted", "M": "modified", "T": "modified", "R": "renamed"}
    found = [(next(words) if s[0] == "R" else None, next(words), names[s[0]]) for s in words]
    return sorted(found, key=lambda change: change[1])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_histories_agree_with_git(embedded, git, work, tmp_path, seed):
    rng, branches, state = random.Random(seed), ["main", "b1", "b2"], {}
    for _ in range(5):
        state = random_changes(rng, state)
    lay_out(work, state)
    git.commit("start")
    embedded.tree("t").save(work, message="start")
    for name in branches[1:]:
        git("branch", name)
        embedded.tree("t").fork(name)
    for step in map(str, range(40)):
        name, other = rng.sample(branches, 2)
        tree = embedded.tree("t", name)
        git("checkout", "-q", name)
        before = on_disk(work)
        if rng.random() < 0.6:
            lay_out(work, changes := changes_between(before, random_changes(rng, before)))
            git.commit(step)
            if rng.random() < 0.5:
                commit(tree, changes, message=step)
            else:
                tree.save(work, message=step)
        elif not merge_both(git, tree, other, step):
            git("reset", "-q", "--hard", other)
            git("clean", "-fdq")
            tree.reset(other)
        tree.restore(tmp_path / "copy")
        assert in_tree(tree) == on_disk(tmp_path / "copy") == on_disk(work), step
        found = [(change.old_path, change.path, change.status) for change in tree.diff(other)]
        assert found == git_diff(git, name, other), step
    for path in [*tree.files()[:4], "a", "b"]:
        assert [s.message for s in tree.log(path)] == git("log", "--format=%s", "--", path).split()


def merge_both(git, tree, other, message):
    """Whether it is clean. Git would also move a new file into a renamed folder."""
    theirs = git.run("-c", "merge.directoryRenames=false", "merge", "-m", message, other)
    try:
        tree.merge(other, message=message)
    except TreeConflictError as error:
        assert theirs.returncode, error
        return False
    assert not theirs.returncode, theirs.stdout.decode()
    return True
