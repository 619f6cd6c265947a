import subprocess
import sys
from pathlib import Path


def test_a_type_checker_sees_the_mirrored_signatures():
    usage = Path(__file__).with_name("typed.py")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(usage)]
    result = subprocess.run(command, cwd=usage.parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
