import pytest

from tests.cli.conftest import anywhere, cli, cli_for
from tests.trees.support import Git

__all__ = ["anywhere", "cli", "cli_for"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def git(work):
    return Git(work)
