"""The command line. It imports only the modules that it needs, so that `cat` starts fast."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hropedb.cli.quick import try_cat
from hropedb.errors import HropeError

_COMMAND_MODULES: tuple[str, ...] = (
    "cat",
    "documents",
    "history",
    "branches",
    "compare",
    "merge",
    "upkeep",
    "sync",
    "plan",
    "export",
    "run",
    "serve",
    "tokens",
    "demo",
)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A failure is one line on standard error, and exit status 1, or 2 for a mistake in usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status, cause = 1, ""
    try:
        status, cause = _run(sys.argv[1:] if arguments is None else arguments)
    except HropeError as error:
        cause = str(error)
    except MemoryError:
        cause = "there is not enough memory"
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        _drop_unwritable_output()
        if not isinstance(error, BrokenPipeError):
            where = f"{error.filename}: " if error.filename else ""
            cause = f"{where}{error.strerror or error}"
    if cause:
        from hropedb.cli.output import printable

        print(f"hropedb: {printable(cause)}", file=sys.stderr)
    sys.exit(status)


def _run(words: Sequence[str]) -> tuple[int, str]:
    try:
        if try_cat(words):
            return 0, ""
        from hropedb.cli.app import run

        return run(words)
    finally:
        sys.stdout.flush()


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
