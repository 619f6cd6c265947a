"""What all adapters share: how they take a store, and what they say if their extra is missing."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hropedb
from hropedb import aio
from hropedb.integrations.fsspec import HropeFileSystem
from hropedb.integrations.langchain import HropeChatMessageHistory
from hropedb.integrations.langgraph import HropeSaver, HropeStore

ADAPTERS = {
    "fsspec": (HropeFileSystem, lambda fs: fs.pipe("a", b"")),
    "history": (
        lambda db, **options: HropeChatMessageHistory("a", db, **options),
        lambda history: history.add_user_message("Hi"),
    ),
    "store": (HropeStore, lambda store: store.put(("a",), "b", {})),
}
EXTRAS = {
    "fsspec": ("fsspec", "fsspec"),
    "langgraph": ("langgraph", "langgraph"),
    "langchain": ("langchain", "langchain_core"),
    "openai-agents": ("openai_agents", "agents"),
    "mcp": ("mcp", "mcp"),
}


@pytest.mark.parametrize("name", ADAPTERS)
@pytest.mark.parametrize("connect", [str, hropedb.connect, aio.connect])
def test_an_adapter_takes_a_place_or_a_database(location, name, connect):
    make, write = ADAPTERS[name]
    adapter = make(given := connect(location))
    write(adapter)
    adapter.close()
    with hropedb.connect(given) if connect is str else getattr(given, "sync", given) as db:
        assert len(db.docs()) == 1
        with pytest.raises(TypeError, match="connected already"):
            make(db, token="unused")


def test_a_folder_is_settled_at_once_and_opened_on_first_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with HropeStore("store") as store:
        assert not (tmp_path / "store").exists()
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        store.put(("a",), "b", {})
    assert (tmp_path / "store").exists()
    with pytest.raises(hropedb.UnavailableError, match="closed"):
        store.get(("a",), "b")
    with pytest.raises(hropedb.InvalidInputError, match="a folder, a URL or a database"):
        HropeStore(None)


def test_the_saver_still_takes_a_token_that_it_cannot_use(embedded):
    with pytest.warns(UserWarning, match="connected already"):
        assert list(HropeSaver(embedded, token="unused").list(None)) == []


@pytest.mark.slow
def test_a_missing_extra_names_the_command_that_installs_it(folder):
    program = f"""
import importlib, sys
sys.modules.update(dict.fromkeys(needed for _, needed in {EXTRAS}.values()))
for module, _ in {EXTRAS}.values():
    try:
        importlib.import_module("hropedb.integrations." + module)
    except ImportError as error:
        print(error)
from hropedb.cli import main
main(["--store", sys.argv[1], "mcp"])
"""
    command = [sys.executable, "-c", program, folder]
    run = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    commands = [line.rpartition(": ")[2] for line in (run.stdout + run.stderr).splitlines()]
    assert commands == [f"pip install 'hropedb[{extra}]'" for extra in (*EXTRAS, "mcp")]
    assert (run.returncode, folder.exists()) == (1, False)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert EXTRAS.keys() <= project["optional-dependencies"].keys()
