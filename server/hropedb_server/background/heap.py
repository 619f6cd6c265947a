"""Keeps a long-lived process's memory flat. The calls to glibc do nothing on other systems."""

import ctypes
import gc
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_OWN_MAPPING_BYTES = 112 << 10  # so that cached packs have one
_SPARE_BYTES = 4 << 20


def configure() -> None:
    """Call it before any thread starts.

    With one arena, what one thread frees can serve the others. A large block gets a mapping of its
    own: left to itself, glibc would soon put it among the small ones, where it leaves a hole.
    """
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _SPARE_BYTES)


def settle() -> None:
    """Python's collector would else keep walking the modules, and the requests in flight."""
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def trim() -> None:
    """Gives the system back the free pages in the middle of the heap."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
