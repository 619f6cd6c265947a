import io
import json
import sys
from typing import NamedTuple

import pytest

from hropedb.cli import main


class Outcome(NamedTuple):
    status: int
    out: bytes
    err: str


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Cli:
    """Runs the command line in this process."""

    def __init__(self, store, capture, monkeypatch):
        self.store, self._capture, self._monkeypatch = str(store), capture, monkeypatch

    def run(self, *words, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(stdin)))
        with pytest.raises(SystemExit) as stop:
            main(["--store", self.store, *map(str, words)])
        out, err = self._capture.readouterr()
        return Outcome(stop.value.code, out, err.decode())

    def __call__(self, *words, stdin=b""):
        status, out, err = self.run(*words, stdin=stdin)
        assert status == 0, err
        return out

    def json(self, *words, stdin=b""):
        return json.loads(self(*words, "--json", stdin=stdin))

    def put(self, doc, content, *words):
        return self.json("put", doc, "-", *words, stdin=content)

    def fails(self, *words, stdin=b""):
        """The one line that says why."""
        status, _, err = self.run(*words, stdin=stdin)
        assert status in (1, 2)
        assert err.startswith("hropedb: ")
        assert err.count("\n") == 1
        return err


@pytest.fixture
def cli_for(capsysbinary, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HROPEDB_AUTHOR", raising=False)
    return lambda store: Cli(store, capsysbinary, monkeypatch)


@pytest.fixture
def cli(cli_for, folder):
    return cli_for(folder)


@pytest.fixture
def anywhere(cli_for, location):
    """On each sort of store in turn."""
    return cli_for(location)
