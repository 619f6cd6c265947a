"""Runs a page's examples in order, as its reader would: in one folder, one shell and one Python.

    python tests/doc_examples.py PAGE    # in an empty folder

A block with `title="NAME"` is saved as that file. A `python` block is run. In a `console` block,
each `$` command is run, and must print the lines shown under it, if there are any. There `...`
stands for anything, and one id or time for any other. A command that ends in `&` is a server, and
is waited for.
"""

import doctest
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

DEFAULT_PORT = "8750"
PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--port ))\d{4}\b")
VARYING = re.compile(r"\b[0-9a-f]{8,}(?:-[0-9a-f]+)?\b|\d{4}-\d\d-\d\d[ T][\d:.]+(?:Z|[+-][\d:]+)?")
ERROR = re.compile(r"(?m)^hropedb: (?!warning)")
END = "-- the command ended with "


class Block(NamedTuple):
    language: str
    file: str
    text: str


def blocks(page):
    fenced = r'(?ms)^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$'
    return [Block(*found) for found in re.findall(fenced, page)]


def commands(console):
    """Each command, with the lines that continue it, and the output that is shown for it."""
    found = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*(?:\n> .*)*)\n((?:(?!\$ ).*\n)*)", console)
    return [(command.replace("\n> ", "\n"), shown) for command, shown in found]


def on_free_ports(page):
    page = re.sub(r"(?m)^(\$ hropedb .*?\bserve)\b", rf"\1 --port {DEFAULT_PORT}", page)
    with ExitStack() as probes:
        free = {
            port: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in set(PORT.findall(page))
        }
    return PORT.sub(lambda port: str(free[port[0]]), page)


def is_shown(output, shown):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    masked = (VARYING.sub("#", text) for text in (shown, output))
    return doctest.OutputChecker().check_output(*masked, flags)


def run(shell, command):
    """The command's exit status, and what it printed."""
    print(f'{{ {command}\n}} </dev/null; echo "{END}$?"', file=shell.stdin, flush=True)
    output = ""
    while END not in output:
        line = shell.stdout.readline()
        assert line, f"the shell ended at: {command}\n{output}"
        output += line
    output, status = output.split(END)
    return int(status), output


def wait_for_server(shell, command):
    port = re.findall(r"--port (\d+)", command)[-1]
    health = "health" if command.startswith("llama-server") else "healthz"
    while run(shell, "kill -0 $!")[0] == 0:
        with suppress(OSError):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{health}").close()
            return
        time.sleep(0.1)
    raise AssertionError(f"$ {command}\n{run(shell, 'tail *.log')[1]}")


def check(shell, command, shown):
    status, output = run(shell, command)
    is_right = (status != 0) == bool(ERROR.search(shown)) and (not shown or is_shown(output, shown))
    assert is_right, f"$ {command}\n{output}{END}{status}, and the page shows:\n{shown}"
    if command.endswith("&"):
        wait_for_server(shell, command)


def run_page(page):
    names = {"__name__": "__main__"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash", "-o", "pipefail"], text=True, **pipes) as shell:
        run(shell, "trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT")
        for block in blocks(on_free_ports(page)):
            if block.file:
                Path(block.file).write_text(block.text)
            elif block.language == "python":
                exec(compile(block.text, block.text, "exec"), names)
            elif block.language == "console":
                for command, shown in commands(block.text):
                    check(shell, command, shown)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]).read_text())
