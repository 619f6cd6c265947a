"""Makes the Nth step of an operation fail, for every N, and accepts the old state or the new.

Runs in a process of its own, which may have a library preloaded or the rope's module swapped.
"""

import ctypes
import gc
import shutil
import sys
from collections import Counter
from contextlib import suppress
from functools import partial

import hropedb
from bench.corpus import prose
from tests.faults.support import child, contents, noise, shrink_steps, sound_contents


def fill(db):
    """Packed and loose nodes, garbage, and enough of both that the next commit packs."""
    db.put("gone", noise(5000))
    db.put("a", prose(6000))
    db.delete("gone", purge=True)
    db.branch("a").fork("draft").edit([(10, 2, "§")])
    db.put("b", "small")
    db.append("b", "and loose")


def transact(db):
    with db.transaction() as tx:
        tx.append("a", "more", message="both")
        tx.put("c", noise(3000))


def commit_and_pack(db):
    with db.transaction(idempotency_key="once") as tx:
        for line in "123":
            tx.append("b", line)


def read(db):
    old, draft = db.checkout("a"), db.branch("a", "draft")
    assert b"".join(old.stream()).decode() == old.read() == prose(6000)
    assert db.lcp(old, draft) == 10


OPERATIONS = {
    "edit": lambda db: db.branch("a").edit([(3000, 5, "é"), (0, 1, db.checkout("b").span())]),
    "transaction": transact,
    "packing": commit_and_pack,
    "upload": lambda db: db.put("c", noise(5000) + noise(17_000, 1)),
    "purge": lambda db: db.delete("a", purge=True),
    "read": read,
    "gc": lambda db: db.gc(),
    "compact": lambda db: db._service.backend.compact(),
}


class Writes:
    errors = hropedb.UnavailableError

    def __init__(self, manner):
        self._fail, self._manner = ctypes.CDLL(None).fail_io, manner
        self._fail.restype = ctypes.c_bool

    def arm(self, nth):
        self._fail(ctypes.c_long(nth), self._manner)

    def disarm(self):
        return self._fail(ctypes.c_long(0), 0)


class Allocations:
    errors = MemoryError

    def __init__(self):
        self.arm = sys.modules["hropedb.rope._native"].lib.hrope_fail_allocation

    def disarm(self):
        return self.arm(0) == 0


class Interrupts:
    """Python takes Ctrl-C as a function begins, or as a call into C returns."""

    errors = KeyboardInterrupt

    def arm(self, nth):
        self._to_go = nth
        sys.unraisablehook = lambda _: None  # Python drops one that comes in a finalizer
        # CPython 3.11 may collect as it is about to call the profiler. If a finalizer then raises
        # from it, the profiler is freed, and called all the same.
        gc.disable()
        sys.setprofile(self._step)

    def _step(self, frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            self._to_go -= 1
            if not self._to_go:
                raise KeyboardInterrupt

    def disarm(self):
        sys.setprofile(None)
        gc.enable()
        return self._to_go == 0


class Sweep:
    def __init__(self, root, name):
        self.template, self.folder = root / f"{name}-template", root / name
        self.operation = OPERATIONS[name]
        with hropedb.connect(self.template) as db:
            fill(db)
        with self.fresh_store() as db:
            self.old = contents(db)
            self.operation(db)
            self.new = contents(db)

    def copy_template(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.template, self.folder)

    def fresh_store(self):
        self.copy_template()
        return hropedb.connect(self.folder)

    def judge(self, db, has_returned):
        """The store must also take the operation again, with no repair and no reconnecting."""
        state = contents(db)
        assert state == self.new or (state == self.old and not has_returned)
        assert db.verify().problems == []
        if state == self.old:
            self.operation(db)

    def fail(self, fault, nth):
        with self.fresh_store() as db:
            error = None
            fault.arm(nth)
            try:
                self.operation(db)
            except fault.errors as raised:
                error = raised  # kept, with its frames, as an interactive prompt keeps it
            finally:
                has_failed = fault.disarm()
            assert has_failed or not error
            if isinstance(error, hropedb.HropeError) and "may have landed" not in str(error):
                assert contents(db) == self.old
            self.judge(db, has_returned=not error)
        assert sound_contents(self.folder) == self.new
        return has_failed

    def crash(self, fault, nth):
        def work(pipe):
            with hropedb.connect(self.folder) as db:
                fault.arm(nth)
                self.operation(db)
                fault.disarm()

        self.copy_template()
        with child(work) as running:
            exit_code = running.end()
        assert exit_code in (0, -9)
        with hropedb.connect(self.folder) as db:
            self.judge(db, has_returned=exit_code == 0)
        assert sound_contents(self.folder) == self.new
        return exit_code != 0


def create(root, fault, nth):
    """A store that could not be made is made by the next try."""
    shutil.rmtree(folder := root / "new", ignore_errors=True)

    def work(pipe):
        fault.arm(nth)
        with suppress(fault.errors):
            hropedb.connect(folder).close()
        pipe.send(fault.disarm())

    with child(work) as running:
        has_failed = running.end() == -9 or running.receive()
    assert sound_contents(folder) == {}
    return has_failed


def count_failures(attempt, what, stride=1):
    nth = 1
    try:
        while attempt(nth):
            nth += stride
    except BaseException as error:
        error.add_note(f"in {what}, at step {nth}")
        raise
    return (nth - 1) // stride


def run(sort, root):
    """Returns how many steps of each operation were made to fail."""
    shrink_steps()
    gc.freeze()
    counts = Counter()
    for name in OPERATIONS:
        sweep = Sweep(root, name)
        if sort == "writes":
            for manner, attempt in enumerate([sweep.fail] * 3 + [sweep.crash]):
                counts[name] += count_failures(partial(attempt, Writes(manner)), (name, manner))
        elif sort == "allocations":
            counts[name] = count_failures(partial(sweep.fail, Allocations()), name)
        else:
            stride = int(sort) if name != "edit" else 1
            counts[name] = count_failures(partial(sweep.fail, Interrupts()), name, stride)
    for manner in range(4 if sort == "writes" else 0):
        counts["create"] += count_failures(partial(create, root, Writes(manner)), "create")
    return counts
