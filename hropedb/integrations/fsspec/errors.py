"""The errors that code written for files expects."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hropedb import AccessError, AlreadyExistsError, NotFoundError

_NUMBERS = {
    NotFoundError: errno.ENOENT,
    AlreadyExistsError: errno.EEXIST,
    AccessError: errno.EACCES,
}


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """The errors that have no counterpart, such as `ConflictError`, stay as they are."""
    try:
        yield
    except tuple(_NUMBERS) as error:
        raise OSError(_NUMBERS[type(error)], str(error)) from error
