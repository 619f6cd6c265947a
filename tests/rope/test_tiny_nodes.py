import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

RUN_WITH_MODULE = """
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location("hropedb.rope._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
os.environ["HROPEDB_TINY_NODES"] = "1"
import pytest
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/rope/test_properties.py"]))
"""


def test_the_properties_hold_in_a_build_with_tiny_nodes(tmp_path):
    source = ROOT / "native/rope"
    configure = runpy.run_path(source / "build.py")["configure"]
    module = configure("hropedb.rope._native", "HROPE_TINY", folder=source).compile(str(tmp_path))
    command = [sys.executable, "-c", RUN_WITH_MODULE, module]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
