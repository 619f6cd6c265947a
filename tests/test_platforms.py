"""What can be tried on Linux of other platforms."""

import subprocess
import sys

import pytest

WITHOUT_UNIX = """
import os, sys
for module in ("fcntl", "uvloop", "resource", "pwd", "grp", "termios"):
    sys.modules[module] = None
for name in ("fork", "register_at_fork", "fdatasync", "pread", "pwrite", "O_DIRECTORY", "geteuid"):
    delattr(os, name)
import hropedb, hropedb.aio, hropedb.export
assert hropedb.plan([["a", "b"], ["b", "a"]]).cost == 2
from hropedb.cli import main
main(["plan", "-"])
"""


@pytest.mark.slow
def test_the_package_imports_and_plans_without_fork_or_fcntl():
    command = [sys.executable, "-c", WITHOUT_UNIX]
    done = subprocess.run(command, input='["a"]', capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "On 1 request" in done.stdout
