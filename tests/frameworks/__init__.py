"""Runs real LangChain and LlamaIndex programs, in the Python that `.ci/frameworks` installs.

A job is `{"style", "url", "conversations"}`, and may have a `system` prompt, in which `{now}` is a
clock. A conversation is a list of turns, each `{"question", "passages": [{"id", "text"}]}`: what
the program's retriever finds is given, and the framework does all the rest. Each program's
`STYLES` lists the ways in which it can ask.
"""

import json
import os
import subprocess
from itertools import groupby
from pathlib import Path

from tests import needs

OFFLINE = {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}


def run(framework, *jobs):
    """Runs jobs in one process of "langchain" or "llama_index", which takes seconds to start."""
    python = needs.setting("HROPEDB_FRAMEWORKS", "the Python that .ci/frameworks installs")
    program = Path(__file__).with_name(f"{framework}_program.py")
    done = subprocess.run(
        [python, "-P", program],
        input=json.dumps(jobs),
        env=os.environ | OFFLINE | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]


def mtrag(conversations, passages=4, turns=None):
    """The first conversations of the mtrag trace, with the best `passages` for each turn."""

    def rows(name):
        with needs.data(f"retrieval/mtrag/{name}.jsonl").open() as file:
            return [json.loads(line) for line in file]

    texts = {chunk["id"]: chunk["text"] for chunk in rows("chunks")}
    grouped = [list(group) for _, group in groupby(rows("requests"), lambda r: r["id"][:32])]
    return [
        [
            {
                "question": turn["question"],
                "passages": [
                    {"id": name, "text": texts[name]} for name in turn["chunks"][:passages]
                ],
            }
            for turn in conversation[:turns]
        ]
        for conversation in grouped[:conversations]
    ]
