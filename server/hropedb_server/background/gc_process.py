"""Scheduled gc, in a process that ends with it.

In a worker, gc's tables would lie among the caches, and leave holes that no allocator gives back.
It would also take turns with the requests, since Python runs one thread at a time.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict

from hropedb.errors import HropeError, UnavailableError
from hropedb.versioning.store import open_store
from hropedb_server import logs
from hropedb_server.settings import Settings

_HEARTBEAT_SECONDS = 60


class GcProcess:
    """The process stops when its standard input closes, so it never outlives the worker."""

    def __init__(self, settings: Settings) -> None:
        self._orders = json.dumps([settings.store, settings.log_level]).encode() + b"\n"
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False
        self.attached = threading.Lock()
        """Held while the process may have the store open, which `compact` can't allow."""

    def run(self, heartbeat: Callable[[], None]) -> None:
        """Waits for the process to end, and calls `heartbeat` every minute meanwhile."""
        with (
            self.attached,
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,  # since a URL's password must not show among the arguments
                bufsize=0,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            ) as process,
        ):
            self._process = process
            if process.stdin and not self._is_stopped:
                process.stdin.write(self._orders)
            else:
                process.kill()
            while process.returncode is None:
                try:
                    process.wait(_HEARTBEAT_SECONDS)
                except subprocess.TimeoutExpired:
                    with suppress(HropeError):  # if the store is down, gc fails by itself
                        heartbeat()
            if process.returncode:
                raise UnavailableError(f"gc ended with the status {process.returncode}")

    def stop(self) -> None:
        """gc may be killed at any point."""
        self._is_stopped = True
        if self._process:
            self._process.kill()


def _exit_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _collect(location: str, log_level: str) -> int:
    threading.Thread(target=_exit_with_worker, daemon=True).start()
    logs.start(log_level)
    try:
        with closing(open_store(location, create=False)) as store:
            logs.note(logging.INFO, "gc", **asdict(store.gc(dry_run=False)))
    except Exception as error:
        logs.note(logging.WARNING, "gc stopped", **logs.describe(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_collect(*json.loads(sys.stdin.buffer.readline())))
