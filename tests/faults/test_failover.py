"""A reader that has seen writes which a store has since lost gets an error, never silence."""

import shutil
import subprocess

import pytest

import hropedb
from tests.backends.postgres import own_cluster


def check_reader_is_told(db, kept_position, lost_position):
    for new_writes in (0, 50):
        with db.transaction() as tx:
            for number in range(new_writes):
                tx.put(f"after/{number}", "")
        with pytest.raises(hropedb.ConflictError, match="failover"):
            list(db.changes(lost_position))
        with pytest.raises(hropedb.ConflictError, match="failover"):
            next(db.watch(after=lost_position))
        later = list(db.changes(kept_position))
        assert len(later) == new_writes
    assert list(db.changes(later[0].position)) == later[1:]
    assert db.docs(order="-updated")[-2:] == ["after/0", "kept"]
    assert [snapshot.doc for snapshot in db.snapshots()][-2:] == ["after/0", "kept"]


def write(db, name):
    db.put(name, "")
    return list(db.changes())[-1].position


@pytest.mark.parametrize("how", ["backup", "copy of the files"])
def test_a_folder_restored_in_its_own_place(folder, tmp_path, how):
    saved = tmp_path / "saved"
    with hropedb.connect(folder) as db:
        kept = write(db, "kept")
        if how == "backup":
            db.backup(saved)
    if how != "backup":
        shutil.copytree(folder, saved)
    with hropedb.connect(folder) as db:
        db.compact()
        lost = write(db, "lost")
    assert lost == kept + 1
    shutil.rmtree(folder)
    shutil.copytree(saved, folder)
    with hropedb.connect(folder) as db:
        check_reader_is_told(db, kept, lost)


@pytest.mark.slow
def test_a_postgresql_server_that_comes_back_without_its_last_commits(tmp_path):
    with own_cluster(tmp_path) as cluster, hropedb.connect(cluster.url) as db:
        kept = write(db, "kept")
        cluster.halt()
        subprocess.run(["cp", "-a", cluster.data, replica := tmp_path / "replica"], check=True)
        cluster.start()
        lost = write(db, "lost")
        cluster.halt()
        shutil.rmtree(cluster.data)
        subprocess.run(["cp", "-a", replica, cluster.data], check=True)
        cluster.start()
        check_reader_is_told(db, kept, lost)
