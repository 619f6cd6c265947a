"""The manual's examples run, its links lead somewhere, and it lists every limit."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hropedb import limits
from tests.engines.servers import model_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NO_TRACING = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "true"}

RUN_BLOCKS = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, block in json.load(sys.stdin):
    if language == "python":
        exec(compile(block, block, "exec"), names)
    else:
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", block], check=True)
"""


def examples(page):
    """Python blocks, and the commands of console blocks, each with the lines that continue it."""
    for language, block in re.findall(r"(?ms)^```(python|console)\n(.*?)^```$", page.read_text()):
        if language == "console":
            commands = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*(?:\n> .*)*)", block)
            block = "\n".join(commands).replace("\n> ", "\n")
        yield language, block


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    if "my-model" in page.read_text():
        (tmp_path / "my-model").symlink_to(model_folder())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-c", RUN_BLOCKS],
        input=json.dumps(list(examples(page))),
        cwd=tmp_path,
        env=os.environ | NO_TRACING | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere_and_the_readme_lists_every_page():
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
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_limit_is_listed_with_its_value():
    listed = re.findall(r"(?m)^\| `(\w+)` \| ([\d,]+)", (ROOT / "docs/limits.md").read_text())
    named = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert dict(listed) == {limit.name: f"{limit.most:,}" for limit in named}
