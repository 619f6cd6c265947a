"""Imports inside functions, which two threads may reach at once.

To import `package.module`, Python locks the module and then imports the package. If the package's
`__init__` imports that module, a thread that is importing the package waits for it, and each
holds the lock that the other needs. Python breaks the tie by handing one a half-made module.
"""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in (ROOT, ROOT / "server", ROOT / "migrations")
    for path in top.glob("hropedb*/**/*.py")
}


def imports_in(node, is_in_function=False):
    """Yields each module of ours, and whether a function imports it."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    else:
        names = []
    yield from ((name, is_in_function) for name in names if name in MODULES)
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        is_in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for inner in ast.iter_child_nodes(node):
            yield from imports_in(inner, is_in_function)


@cache
def imports_of(module):
    return list(imports_in(ast.parse(MODULES[module].read_text())))


def load(module, loaded):
    """Follows Python's order. Yields each module that it locks before a package that needs it."""
    if module in loaded:
        return
    if package := module.rpartition(".")[0]:
        yield from load(package, loaded)
        if module in loaded:
            yield module
            return
    loaded.add(module)
    for name, is_lazy in imports_of(module):
        if not is_lazy:
            yield from load(name, loaded)


def test_no_import_in_a_function_can_deadlock_with_another():
    hazards = set()
    for module in MODULES:
        if module.startswith(("hropedb.cli", "hropedb_server.worker")):  # before any thread starts
            continue
        list(load("hropedb", before := set()))
        list(load(module, before))
        for name, is_lazy in imports_of(module):
            found = load(name, set(before)) if is_lazy else ()
            hazards |= {f"{module} imports {name}, which locks {early}" for early in found}
    assert not hazards, "\n".join(sorted(hazards))


FIRST_CALLS = """
import sys, threading, hropedb
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
db = hropedb.connect(sys.argv[1])
calls = [db._service.update_catalog, lambda: list(db.snapshots()), db.gc, db.stats, db.verify]
calls += [lambda: db.put("a", "text"), lambda: db.match("text"), lambda: hropedb.export]
barrier = threading.Barrier(len(calls))
with ThreadPoolExecutor(len(calls)) as threads:
    list(threads.map(lambda call: (barrier.wait(), call()), calls))
"""


@pytest.mark.slow
def test_threads_may_make_their_first_calls_at_once(folder):
    subprocess.run([sys.executable, "-c", FIRST_CALLS, folder], check=True)
