"""Every write, every allocation and every chance of Ctrl-C, failed in turn."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.sweeps import OPERATIONS

ROOT = Path(__file__).parents[2]
DRIVER = """
import faulthandler, json, pathlib, sys
faulthandler.dump_traceback_later(400, exit=True)
{prelude}
from tests.faults import {module}
print(json.dumps({module}.run(sys.argv[1], pathlib.Path(sys.argv[2]))))
"""
SWAP_ROPE = """
import importlib.util
spec = importlib.util.spec_from_file_location("hropedb.rope._native", {path!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
"""


def sweep(sort, folder, prelude="", module="sweeps", **environment):
    command = [sys.executable, "-c", DRIVER.format(prelude=prelude, module=module), sort, folder]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return json.loads(done.stdout)


@pytest.fixture
def shim(tmp_path):
    if sys.platform != "linux":
        pytest.skip("preloads a library into glibc")
    shim, source = tmp_path / "failing_io.so", Path(__file__).with_name("failing_io.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", source, "-o", shim, "-ldl"], check=True)
    return str(shim)


def test_a_power_cut_after_a_failure_undoes_nothing_that_was_seen(tmp_path, shim):
    counts = sweep("", tmp_path, module="power_cuts", LD_PRELOAD=shim)
    assert min(counts.values()) >= 12


def test_a_failed_write_or_sync_leaves_the_old_state_or_the_new(tmp_path, shim):
    counts = sweep("writes", tmp_path, LD_PRELOAD=shim)
    assert all(counts[name] >= 12 for name in [*OPERATIONS, "create"])


def test_a_failed_allocation_leaves_the_old_state_or_the_new(tmp_path):
    folder = ROOT / "native" / "rope"
    configure = runpy.run_path(folder / "build.py")["configure"]
    path = configure("hropedb.rope._native", "HROPE_FAULTS", folder=folder).compile(str(tmp_path))
    counts = sweep("allocations", tmp_path, SWAP_ROPE.format(path=path))
    assert all(counts[name] > 10 for name in OPERATIONS if name not in ("purge", "compact"))


def test_ctrl_c_leaves_the_old_state_or_the_new_and_no_lock_held(tmp_path):
    counts = sweep(os.environ.get("HROPEDB_INTERRUPT_STRIDE", "41"), tmp_path)
    assert counts["edit"] > 200
