"""`hropedb serve`, in a process of its own."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def serving(url, log):
    command = [sys.executable, "-m", "hropedb", "--store", url, "serve", "--port", "0"]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as server:
        while not (found := re.search(r"http://[\d.:]+", log.read_text())):
            time.sleep(0.1)
        try:
            yield server.pid, found[0]
        finally:
            server.terminate()
