"""`make bench`: every section in one run, written to docs/performance.md.

`make bench ONLY="versions disk"` runs some sections, and rewrites only their tables.
"""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import report

SECTIONS = [
    "everyday",
    "versions",
    "traces",
    "queries",
    "rest",
    "gateway",
    "upkeep",
    "disk",
    "langgraph_disk",
    "memories",
    "lines",
    "trees",
    "layouts",
    "console",
    "objects",
]

# Beside the checkout, since /tmp may be in memory, where a sync costs nothing.
CACHE = Path(".cache").resolve()

CACHE.mkdir(exist_ok=True)
for section in sys.argv[1:] or SECTIONS:
    with TemporaryDirectory(dir=CACHE) as scratch:
        found = list(import_module(f"bench.{section}").rows(scratch))
    print(*report.table(found), sep="\n", flush=True)
    report.write(section, found)
