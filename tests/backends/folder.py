from contextlib import contextmanager


@contextmanager
def empty_store(tmp_path):
    yield str(tmp_path / "store")
