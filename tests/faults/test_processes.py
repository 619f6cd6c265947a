"""Many processes and threads on one folder, and folders that hold something else."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import lmdb
import pytest

import hropedb
from hropedb import CorruptionError, InvalidInputError, UnavailableError
from hropedb.storage.folder import files
from tests.faults.support import child, contents, in_child, noise, sound_contents, write_and_vanish


@contextmanager
def appending(db, threads=2):
    """Threads that append numbered lines until the block ends. All of them must then be there."""
    stop = threading.Event()

    def append(doc):
        lines = ""
        while not stop.is_set() or not lines:
            db.append(doc, line := f"{len(lines)}\n")
            lines += line
            assert db.branch(doc).read() == lines
        return doc, lines

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(append, f"thread/{number}") for number in range(threads)]
        try:
            yield
        finally:
            stop.set()
    for doc, lines in (future.result() for future in running):
        assert db.branch(doc).read() == lines


def test_parent_and_child_share_a_store_across_fork(embedded, folder, small_steps):
    main = embedded.create("a", "")
    with appending(embedded):
        for number in range(10):
            assert in_child(lambda: main.append("c").length) == 2 * number + 1
            main.append("p")
    assert sound_contents(folder)["a", "main"][0][1] == "cp" * 10


def test_fork_does_not_deadlock_with_a_transaction_that_starts_threads(folder):
    """In a new interpreter, since it depends on the order in which fork hooks are registered."""
    program = """if True:
        import os, sys, threading, time, hropedb
        from hropedb.storage.helper_thread import HelperThread

        def read(_):
            with HelperThread() as helper:
                inside.set()
                time.sleep(0.3)
                list(helper.map(abs, [1]))

        inside, backend = threading.Event(), hropedb.connect(sys.argv[1])._service.backend
        threading.Thread(target=backend.read, args=(read,)).start()
        inside.wait()
        os.fork() or os._exit(0)
    """
    assert subprocess.run([sys.executable, "-c", program, folder], timeout=30).returncode == 0


def test_a_child_can_collect_while_its_parent_is_collecting(embedded, small_steps):
    embedded.put("a", "x")
    with ExitStack() as stack:
        with embedded._service.backend.collecting():
            collector = stack.enter_context(child(lambda pipe: pipe.send(embedded.gc())))
            assert not collector.pipe.poll(0.2)
        assert collector.receive().snapshots == 0


def test_a_killed_reader_does_not_make_the_file_grow_for_ever(embedded, folder, small_steps):
    def read_for_ever(pipe):
        embedded._service.backend.read(lambda _: (pipe.send("reading"), pipe.recv()))

    def growth():
        before = (folder / "data.mdb").stat().st_size
        for _ in range(500):
            embedded.put("a", "x")
        return (folder / "data.mdb").stat().st_size - before

    with child(read_for_ever) as reader:
        reader.receive()
        beside_a_reader = growth()
    growth()
    assert growth() < beside_a_reader / 10


def test_a_killed_writer_holds_no_lock(embedded):
    def write_for_ever(pipe):
        def work(writer):
            writer.add_document("half", "text")
            pipe.send("writing")
            pipe.recv()

        embedded._service.backend.write(work)

    with child(write_for_ever) as writer:
        writer.receive()
    embedded.put("a", "x")
    assert embedded.docs() == ["a"]


@contextmanager
def holding_the_write_lock(db):
    def write(pipe):
        db._service.backend.write(lambda _: (pipe.send("writing"), pipe.recv()))

    with child(write) as writer:
        writer.receive()
        yield writer


def test_other_threads_run_while_connect_waits_for_a_writer(folder):
    def connect_beside(writer):
        (thread := threading.Thread(target=lambda: hropedb.connect(folder).close())).start()
        thread.join(0.3)
        writer.pipe.send("go on")
        thread.join()

    with hropedb.connect(folder) as db, holding_the_write_lock(db) as writer:
        db.close()
        in_child(lambda: connect_beside(writer))
        assert writer.end() == 0


def test_copying_a_live_store_does_not_let_a_second_writer_in(embedded, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "copy")
    program = "import hropedb, sys; print(flush=True); hropedb.connect(sys.argv[1]).put('b', '')"

    def work(writer):
        other = subprocess.Popen([sys.executable, "-c", program, folder], stdout=subprocess.PIPE)
        other.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            other.wait(1)
        return other

    with embedded._service.backend.write(work) as other:
        assert other.wait() == 0
    assert embedded.docs() == ["b"]


def test_the_map_grows_under_other_threads_and_processes(folder, monkeypatch):
    monkeypatch.setattr(files, "MIN_MAP_BYTES", 128 << 10)
    with hropedb.connect(folder) as db, appending(db):
        for step, size in enumerate([300_000, 1 << 20, 4 << 20]):
            in_child(lambda: db.put("theirs", noise(size, step)).id)  # noqa: B023
            assert db.branch("theirs").read() == noise(size, step)
        db.put("ours", noise(14 << 20, 9))
    assert sound_contents(folder)["ours", "main"] == [(None, noise(14 << 20, 9))]


def test_closing_a_second_connection_leaves_the_first_its_locks(embedded, folder):
    (link := folder.with_name("link")).symlink_to(folder)
    with hropedb.connect(link) as second:
        second.put("a", "x")
    with pytest.raises(UnavailableError, match="closed"):
        second.docs()

    def compact_elsewhere():
        with pytest.raises(UnavailableError, match="another process"):
            embedded.compact()
        return embedded.append("a", "y").read()

    assert in_child(compact_elsewhere) == embedded.branch("a").read() == "xy"


def test_a_call_that_races_with_close_does_not_reopen_the_store(folder):
    db = hropedb.connect(folder)
    environment = db._service.backend._environment
    db.close()
    with pytest.raises(UnavailableError, match="closed"):
        environment.run(lambda *_: None, False)
    assert sound_contents(folder) == {}


def test_processes_that_make_one_store_at_once_all_get_it(folder):
    def create(pipe):
        pipe.recv()
        pipe.send(hropedb.connect(folder).append("a", "x").length)

    with ExitStack() as stack:
        creators = [stack.enter_context(child(create)) for _ in range(6)]
        for creator in creators:
            creator.pipe.send("go")
        assert sorted(creator.receive() for creator in creators) == [1, 2, 3, 4, 5, 6]


def test_compact_refuses_while_another_process_is_attached(embedded, folder):
    def attach(pipe):
        while True:
            pipe.send(embedded.append("a", "c").length)
            pipe.recv()

    with child(attach) as other:
        assert other.receive() == 1
        with pytest.raises(UnavailableError, match="another process"):
            embedded.compact()
        embedded.append("a", "p")
        other.pipe.send("again")
        assert other.receive() == 3
    with appending(embedded):
        embedded.compact()
    assert sound_contents(folder)["a", "main"][0][1] == "cpc"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_compact_keeps_the_owner_and_the_mode(embedded, folder):
    os.chown(data := folder / "data.mdb", 1234, 4321)
    data.chmod(0o640)
    embedded.compact()
    for status in (data.stat(), (folder / "lock.mdb").stat()):
        assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 4321, 0o640)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_upkeep_by_root_does_not_lock_the_owner_out():
    def work(folder):
        for user in (0, 1234):
            os.seteuid(user)
            with hropedb.connect(folder) as db:
                db.put("a", "x")
                db.gc()
                found = len(list(db.snapshots()))
                if not user:
                    db.compact()
        return found

    with TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        hropedb.connect(folder).close()
        for path in (folder, *Path(folder).iterdir()):
            os.chown(path, 1234, 1234)
        assert in_child(lambda: work(folder)) == 2


def test_a_backup_of_a_live_store_is_of_one_moment(embedded, tmp_path, small_steps):
    def write(pipe):
        for step in range(10**6):
            with embedded.transaction() as tx:
                tx.put("a", noise(9000, step))
                tx.put("b", noise(9000, step))
            if step % 3 == 2:
                embedded.gc()
            pipe.send(step)

    embedded.set_retention(keep_last=1)
    with child(write) as writer:
        for number in range(8):
            writer.receive()
            embedded.backup(backup := tmp_path / str(number))
            found = sound_contents(backup)
            assert found["a", "main"][0] == found["b", "main"][0]
    with pytest.raises(hropedb.AlreadyExistsError):
        embedded.backup(backup)


@pytest.fixture
def data(folder):
    def fill(db):
        for number in range(20):
            db.put(f"doc/{number % 4}", noise(30_000, number))
        db.gc()
        for number in range(20):
            db.put(f"later/{number % 4}", noise(30_000, -number - 100))

    write_and_vanish(folder, fill)
    return folder / "data.mdb"


def test_a_newer_format_is_refused_by_name(folder, data):
    with lmdb.open(str(folder)) as env, env.begin(write=True) as txn:
        txn.put(b"hropedb", b"3")
    before = data.read_bytes()
    with pytest.raises(InvalidInputError, match="format 3"):
        hropedb.connect(folder)
    assert data.read_bytes() == before


@pytest.mark.parametrize("fraction", [0, 0.0001, 0.01, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ["data.mdb", "data.journal"])
def test_a_truncated_file_is_refused_and_left_alone(folder, data, name, fraction):
    data = folder / name
    os.truncate(data, size := int(data.stat().st_size * fraction))

    def connect():
        with pytest.raises(CorruptionError):
            hropedb.connect(folder)

    in_child(connect)
    assert data.stat().st_size == size


def test_a_file_that_lacks_only_free_pages_opens(folder, data):
    before = sound_contents(folder)
    with lmdb.open(str(folder), map_size=1 << 28) as env:
        with env.begin(write=True) as txn:  # takes pages and frees them, so never writes them
            txn.put(b"large", bytes(8 << 20))
            txn.delete(b"large")
        assert files.used_bytes(env) > data.stat().st_size
    assert sound_contents(folder) == before


def test_a_foreign_file_is_refused_and_left_alone(folder):
    with lmdb.open(str(folder)) as env, env.begin(write=True) as txn:
        txn.put(b"someone", b"else's")
    before = (data := folder / "data.mdb").read_bytes()
    with pytest.raises(InvalidInputError, match="not a hropedb store"):
        hropedb.connect(folder)
    assert data.read_bytes() == before
    data.write_bytes(noise(50_000))
    with pytest.raises(CorruptionError):
        hropedb.connect(folder)
    assert data.read_bytes() == noise(50_000)


def test_a_failed_write_does_not_harm_those_that_share_its_transaction(embedded, small_steps):
    def write(number):
        try:
            with embedded.transaction() as tx:
                tx.put(f"doc/{number}", hropedb.Rope(noise(12_000, number // 2)))
                if number % 2 == 0:
                    tx.branch("absent").append("x")
        except hropedb.NotFoundError:
            assert number % 2 == 0

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(64)))
    assert embedded.verify().problems == []
    assert contents(embedded) == {
        (f"doc/{n}", "main"): [(None, noise(12_000, n // 2))] for n in range(1, 64, 2)
    }
