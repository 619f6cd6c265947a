"""What to say when a package of one of hropedb's extras is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from hropedb.errors import UnavailableError


class MissingExtraError(UnavailableError, ModuleNotFoundError):
    """Code that probes for a module catches it, and so does code that catches hropedb's errors."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into an error with the command that installs `extra`."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] == "hropedb":
            raise
        raise MissingExtraError(
            f"this needs hropedb's {extra} extra ({error}): pip install 'hropedb[{extra}]'",
            name=error.name,
        ) from error
