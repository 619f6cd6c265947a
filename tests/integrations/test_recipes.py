"""The manual's recipes, taken from the page as they stand."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from tests import needs
from tests.backends.http import serving

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/frameworks.md"


def block(language, holding):
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```$", PAGE.read_text())
    (found,) = [each for each in blocks if holding in each]
    return found


def test_pydantic_ai_is_sent_the_history_that_it_would_keep_itself(db):
    from pydantic_ai import Agent, BinaryContent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    exec(block("python", "def ask("), recipe := {})
    rng, sent = random.Random(1), []

    def model(messages, _):
        sent.append(list(messages))
        if messages[-1].parts[-1].part_kind == "user-prompt" and rng.random() < 0.5:
            return ModelResponse([ToolCallPart("look_up", {"order": len(sent)})])
        return ModelResponse([TextPart(f"Answer {len(sent)}\n😀")])

    def look_up(order: int) -> dict:
        return {"order": order, "shipped": None}

    class Watched(Agent):
        def run_sync(self, *args, **options):
            result = super().run_sync(*args, **options)
            kept.extend(result.new_messages())
            return result

    agent, kept = Watched(FunctionModel(model), tools=[look_up], system_prompt="Be brief"), []
    for _ in range(12):
        image = BinaryContent(rng.randbytes(40), media_type="image/png")
        before, prompt = list(kept), rng.choice(["Où?\u2028", ["This", image]])
        answer = recipe["ask"](agent, db.chat("runs/42"), prompt)
        assert answer == f"Answer {len(sent)}\n😀"
        assert as_plain(sent[-1][: len(before)]) == as_plain(before)
    assert len(db.chat("runs/42")) == len(kept) > 24


def as_plain(messages):
    """An image comes back as a subclass of what was given, so compare fields and not classes."""
    from pydantic_ai import ModelMessagesTypeAdapter

    return ModelMessagesTypeAdapter.dump_python(messages)


def test_the_typescript_client_compiles_and_edits_forks_and_chats(tmp_path, folder, embedded):
    modules = Path(needs.setting("HROPEDB_NODE_MODULES", "what .ci/typescript installs"))
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "example.mts").write_text(block("ts", "createClient"), encoding="utf-8")

    def run(command):
        path = f"{modules / '.bin'}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "HROPEDB_URL": url, "REDOCLY_TELEMETRY": "off"}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    with serving(folder) as url:
        run(block("sh", "openapi-typescript").splitlines()[-1].removeprefix("npx "))
        run("biome lint --error-on-warnings example.mts")
        run("tsc --strict --target es2022 --module nodenext example.mts")
        call = "import('./example.mjs').then(m => m.example(process.env.HROPEDB_URL))"
        snapshot = run(f'node --eval "{call}.then(console.log)"')
    assert embedded.checkout("notes/plan").read() == "🚀 Launch in May"
    assert embedded.checkout("notes/plan", "draft").read() == "🚀 Launch in June"
    (turn,) = embedded.chat("runs/42").turns()
    assert (turn.message, turn.meta) == ({"role": "user", "content": "Hi"}, {"step": 1})
    assert embedded.checkout("runs/42").id == snapshot
