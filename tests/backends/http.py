import threading
from contextlib import contextmanager

import uvicorn

from hropedb_server import run
from hropedb_server.settings import Settings


@contextmanager
def serving(store, **settings):
    """A real server on loopback, in a thread. It winds down while the next test starts."""
    chosen = Settings(str(store), port=0, drain_seconds=2, log_level="error", **settings)
    listener, url = run.listen(chosen)
    server = uvicorn.Server(run.configure(chosen))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        while not server.started:
            thread.join(0.002)
            assert thread.is_alive(), "the server did not start"
        yield url
    finally:
        server.should_exit = True


def empty_store(tmp_path):
    return serving(tmp_path / "store")
