"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import hropedb
from hropedb import limits
from tests import doc_examples, needs
from tests.backends import bucket, postgres
from tests.engines.servers import model_folder

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NO_TRACING = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "true"}


def has_examples(page):
    languages = {block.language for block in doc_examples.blocks(page.read_text())}
    return not languages.isdisjoint({"python", "console"})


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    text, programs, settings = page.read_text(), [Path(sys.executable).parent], dict(NO_TRACING)
    if "my-model" in text:
        (tmp_path / "my-model").symlink_to(model_folder())
    if "$ llama-server" in text:
        programs.append(Path(needs.setting("HROPEDB_LLAMA_SERVER", "llama-server's path")).parent)
    settings["PATH"] = os.pathsep.join(map(str, [*programs, os.environ["PATH"]]))
    with ExitStack() as services:
        if "$DATABASE" in text:
            settings["OBJECTS"] = bucket.new_prefix()
            settings["DATABASE"] = services.enter_context(postgres.empty_store(tmp_path))
        command = [sys.executable, "-P", doc_examples.__file__, page]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere_and_the_index_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", linked.read_text())
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
    names = [page.relative_to(INDEX.parent) for page in PAGES[1:] if page != INDEX]
    assert [name for name in names if f"({name})" not in INDEX.read_text()] == []


def test_every_limit_is_listed_with_its_value():
    listed = re.findall(r"(?m)^\| `(\w+)` \| ([\d,]+)", (ROOT / "docs/limits.md").read_text())
    named = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert dict(listed) == {limit.name: f"{limit.most:,}" for limit in named}


def test_the_reference_is_that_of_todays_docstrings():
    pages = runpy.run_path(ROOT / "docs/reference/api/generate.py")["pages"]()
    assert [path.name for path, text in pages if path.read_text() != text] == [], "make reference"


@pytest.mark.parametrize("module", [hropedb, hropedb.export, hropedb.aio])
def test_every_public_call_has_a_docstring_and_shows_its_parameters(module):
    found = {name: getattr(module, name) for name in module.__all__}
    for name, cls in list(found.items()):
        members = inspect.getmembers(cls) if inspect.isclass(cls) else ()
        found |= {f"{name}.{key}": each for key, each in members if not key.startswith("_")}
    calls = {
        name: call
        for name, each in found.items()
        if inspect.isfunction(call := getattr(each, "fget", each)) and "hropedb" in call.__module__
    }
    assert [name for name, call in calls.items() if not call.__doc__] == []
    assert [name for name, call in calls.items() if "**" in str(inspect.signature(call))] == []
