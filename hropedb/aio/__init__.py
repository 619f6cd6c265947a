"""The interface of `hropedb`, for asyncio: `db = await hropedb.aio.connect(location)`."""

from hropedb.aio.content import Branch, Chat, PrefixTree, Snapshot, Tree
from hropedb.aio.database import Database, connect
from hropedb.aio.transaction import Transaction

__all__ = ["Branch", "Chat", "Database", "PrefixTree", "Snapshot", "Transaction", "Tree", "connect"]
