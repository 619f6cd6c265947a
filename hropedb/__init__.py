"""A versioned store for what language models read, which also makes their prefix cache hit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hropedb.errors import (
    AccessError,
    AlreadyExistsError,
    Conflict,
    ConflictError,
    CorruptionError,
    FileConflict,
    HropeError,
    InvalidInputError,
    LimitError,
    MergeConflictError,
    NotFoundError,
    SyncConflictError,
    TreeConflictError,
    UnavailableError,
)
from hropedb.protocol.lines import Hit
from hropedb.protocol.operations import Span
from hropedb.protocol.service import GcReport, Match, Problem, Quota, Retention, Stats, VerifyReport
from hropedb.protocol.trees import FileChange, FileInfo
from hropedb.rope.content import Edit
from hropedb.rope.value import Rope
from hropedb.sdk.branch import Branch
from hropedb.sdk.chat import Chat
from hropedb.sdk.database import Database, connect
from hropedb.sdk.folders import FolderReport
from hropedb.sdk.listing import DocEntry, EraseReport
from hropedb.sdk.prefixes import Prefix, PrefixTree
from hropedb.sdk.snapshot import BlamedLine, Move, Snapshot
from hropedb.sdk.transaction import Transaction
from hropedb.sdk.tree import Tree
from hropedb.sdk.turns import Turn, TurnTree
from hropedb.sync.report import SyncReport

if TYPE_CHECKING:
    from hropedb import export as export
    from hropedb.planner import OnlinePlanner, Plan, plan
    from hropedb.traffic.explain import explain

    __version__: str

__all__ = [
    "AccessError",
    "AlreadyExistsError",
    "BlamedLine",
    "Branch",
    "Chat",
    "Conflict",
    "ConflictError",
    "CorruptionError",
    "Database",
    "DocEntry",
    "Edit",
    "EraseReport",
    "FileChange",
    "FileConflict",
    "FileInfo",
    "FolderReport",
    "GcReport",
    "Hit",
    "HropeError",
    "InvalidInputError",
    "LimitError",
    "Match",
    "MergeConflictError",
    "Move",
    "NotFoundError",
    "OnlinePlanner",
    "Plan",
    "Prefix",
    "PrefixTree",
    "Problem",
    "Quota",
    "Retention",
    "Rope",
    "Snapshot",
    "Span",
    "Stats",
    "SyncConflictError",
    "SyncReport",
    "Transaction",
    "Tree",
    "TreeConflictError",
    "Turn",
    "TurnTree",
    "UnavailableError",
    "VerifyReport",
    "connect",
    "explain",
    "plan",
]


def __getattr__(name: str) -> Any:
    """Loads the planner, exporter, asyncio and version on first use, so a read starts fast."""
    if name in ("aio", "export"):
        return import_module(f"hropedb.{name}")
    if name in ("OnlinePlanner", "Plan", "plan"):
        return getattr(import_module("hropedb.planner"), name)
    if name == "explain":
        return import_module("hropedb.traffic.explain").explain
    if name == "__version__":
        return import_module("importlib.metadata").version("hropedb")
    raise AttributeError(f"module 'hropedb' has no attribute {name!r}")
