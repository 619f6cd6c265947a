"""Stores whose packs are in the SeaweedFS that `.ci/seaweedfs` starts."""

import os
import shlex
import subprocess
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from hropedb.storage import open_for_bucket
from tests import needs
from tests.backends import postgres

SCRIPT = Path(__file__).parents[2] / ".ci" / "seaweedfs"


def new_prefix():
    """Without all of these, a client would look for keys and an endpoint elsewhere."""
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        needs.setting(name, "what .ci/seaweedfs prints")
    return f"{needs.setting('HROPEDB_BUCKET', 'what .ci/seaweedfs prints')}/{uuid.uuid4().hex}"


def attach(url, prefix, keep=None, take_over=False, moved=lambda _: None):
    with closing(open_for_bucket(url)) as backend:
        backend.use_bucket(prefix, keep, take_over, moved)


@contextmanager
def empty_store(tmp_path):
    """No object is too small here, so that little content is enough to reach the bucket."""
    prefix = new_prefix()
    with (
        postgres.empty_store(tmp_path) as url,
        patch("hropedb.storage.postgres.packs.LEAST_OBJECT_BYTES", 1),
        patch("hropedb.storage.postgres.bucket_upkeep.LEAST_OBJECT_BYTES", 1),
    ):
        attach(url, prefix)
        yield url


class Seaweed:
    """`settings` stay the same across `halt` and `start`."""

    def __init__(self, tmp_path):
        self._record = tmp_path / "seaweedfs"
        self.settings = dict(word.split("=", 1) for word in shlex.split(self._run("start"))[1:])

    def _run(self, action):
        environment = {**os.environ, "CLUSTER": str(self._record)}
        return subprocess.check_output([SCRIPT, action], env=environment, text=True)

    def restart(self):
        """As a crash would."""
        self._run("halt")
        self._run("start")

    def remove(self):
        self._run("stop")


@contextmanager
def own_seaweed(tmp_path):
    """Clients, in this process and those that it starts, go to it."""
    new_prefix()  # without the shared one, SeaweedFS may not be installed
    server = Seaweed(tmp_path)
    try:
        with patch.dict(os.environ, server.settings):
            yield server
    finally:
        server.remove()
