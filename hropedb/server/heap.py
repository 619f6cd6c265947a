"""Keeps a long-lived process's memory flat. The calls to glibc do nothing on other systems."""

import ctypes
import gc
from contextlib import suppress

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Call it before any thread starts. What one thread frees can then serve the others."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def settle() -> None:
    """Python's collector would else keep walking the modules, and the requests in flight."""
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def trim() -> None:
    """Gives the system back what a burst of work has freed."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
