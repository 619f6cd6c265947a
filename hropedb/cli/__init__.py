"""The command line. Each command imports only what it needs, so that everyday ones start fast."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hropedb.cli import app
from hropedb.cli.output import printable
from hropedb.errors import HropeError


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A failure is one line on standard error, and exit status 1, or 2 for a mistake in usage."""
    _stand_in_for_closed_streams()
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
        print(f"hropedb: {printable(cause)}", file=sys.stderr)
    sys.exit(status)


def _run(words: Sequence[str]) -> tuple[int, str]:
    try:
        return app.run(words)
    finally:
        sys.stdout.flush()


def _stand_in_for_closed_streams() -> None:
    """Output to one is dropped. Reading one fails, rather than pass for an empty file."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), mode))


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
