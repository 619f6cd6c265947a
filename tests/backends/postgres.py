"""Stores in the PostgreSQL that `.ci/postgres` starts, and clusters for tests that stop theirs."""

import os
import shlex
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests import needs

SCRIPT = Path(__file__).parents[2] / ".ci" / "postgres"


def shared_url():
    return needs.setting("HROPEDB_POSTGRES", "a PostgreSQL URL, as .ci/postgres prints it")


@contextmanager
def empty_store(tmp_path):
    """A schema of its own, which costs far less than a database."""
    url, schema = shared_url(), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


class Cluster:
    """`url` stays the same across `halt` and `start`."""

    def __init__(self, tmp_path):
        self._record = tmp_path / "cluster"
        self.url = shlex.split(self._run("start"))[1].partition("=")[2]
        self.data = Path(self._record.read_text().strip()) / "data"

    def _run(self, action):
        environment = {**os.environ, "CLUSTER": str(self._record)}
        return subprocess.check_output([SCRIPT, action], env=environment, text=True)

    def start(self):
        self._run("start")

    def halt(self):
        """As a crash would: no checkpoint, and no goodbye."""
        self._run("halt")

    def restart(self):
        self.halt()
        self.start()

    def remove(self):
        self._run("stop")


@contextmanager
def own_cluster(tmp_path):
    shared_url()  # without it, PostgreSQL may not be installed
    cluster = Cluster(tmp_path)
    try:
        yield cluster
    finally:
        cluster.remove()
