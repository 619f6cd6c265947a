"""Which options each call takes. fsspec passes any keyword along, so a wrong one is caught here."""

from collections.abc import Collection, Mapping
from typing import Any

from hropedb.sdk.inputs import WriteOptions

VERSION = ("at", "as_of", "branch")
COMMIT = tuple(WriteOptions.__annotations__)
WRITE = (*COMMIT, "kind")

# What fsspec and its callers pass to any file system. These tune caches, batches and progress
# reports, or ask for what always holds here, so none can change a result.
_HINTS = frozenset(
    {
        *("block_size", "blocksize", "cache_type", "cache_options", "size", "buffering"),
        *("refresh", "use_listings_cache", "listings_expiry_time", "max_paths"),
        *("callback", "batch_size", "asynchronous", "loop", "skip_instance_cache", "auto_mkdir"),
    }
)


def check(options: Mapping[str, Any], taken: Collection[str]) -> None:
    """Raises `TypeError` for an option that is set, and that the call would not act on."""
    for name, value in options.items():
        if value is not None and name not in taken and name not in _HINTS and name[0] != "_":
            raise TypeError(f"this call takes no {name!r}: its options are {', '.join(taken)}")


def only(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}
