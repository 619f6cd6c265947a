"""A versioned store for what language models read, which also makes their prefix cache hit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hropedb.errors import (
    AccessError,
    AlreadyExistsError,
    Conflict,
    ConflictError,
    CorruptionError,
    HropeError,
    InvalidInputError,
    LimitError,
    MergeConflictError,
    NotFoundError,
    UnavailableError,
)

if TYPE_CHECKING:
    from hropedb import export as export
    from hropedb.planner import OnlinePlanner, Plan, plan

__all__ = [
    "AccessError",
    "AlreadyExistsError",
    "Conflict",
    "ConflictError",
    "CorruptionError",
    "HropeError",
    "InvalidInputError",
    "LimitError",
    "MergeConflictError",
    "NotFoundError",
    "OnlinePlanner",
    "Plan",
    "UnavailableError",
    "plan",
]


def __getattr__(name: str) -> Any:
    """Loads the planner, the exporter and asyncio on first use, so that a plain read starts fast."""
    if name in ("aio", "export"):
        return import_module(f"hropedb.{name}")
    if name in ("OnlinePlanner", "Plan", "plan"):
        return getattr(import_module("hropedb.planner"), name)
    raise AttributeError(f"module 'hropedb' has no attribute {name!r}")
