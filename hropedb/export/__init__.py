"""Turns plans and stored branches into traffic that hits a serving engine's prefix cache.

`prompts` and `branch_prompts` make prompts in serving order. `write` puts them in a file, `run`
sends them to an `Engine`, and `warm` loads just their shared prefixes.
See docs/reference/export.md.
"""

from hropedb.engines.client import Engine
from hropedb.engines.local_tokenizer import load_tokenizer
from hropedb.engines.tokenizer import Tokenizer
from hropedb.export.branches import BranchPrompts, SharedPrefix, branch_prompts
from hropedb.export.formats import FileFormat, write
from hropedb.export.layout import Prompts, prompts
from hropedb.export.prompt import ChunkSpan, Prompt
from hropedb.export.results import Result, summarize
from hropedb.export.runner import run
from hropedb.export.template import Template
from hropedb.export.warming import warm

__all__ = [
    "BranchPrompts",
    "ChunkSpan",
    "Engine",
    "FileFormat",
    "Prompt",
    "Prompts",
    "Result",
    "SharedPrefix",
    "Template",
    "Tokenizer",
    "branch_prompts",
    "load_tokenizer",
    "prompts",
    "run",
    "summarize",
    "warm",
    "write",
]
