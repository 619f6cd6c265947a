"""For mypy, in test_types.py. Strict mode reports an `ignore` on a line that it accepts."""

from collections.abc import AsyncGenerator
from typing import assert_type

import hropedb
from hropedb import aio


async def use() -> None:
    async with aio.connect("folder", create=False) as db:
        assert_type(await aio.connect("folder"), aio.Database)
        branch = assert_type(await db.create("doc", "text", author="ann"), aio.Branch)
        head = assert_type(await branch.head, aio.Snapshot)
        assert_type(await branch.append(head.span(), expect=head), aio.Snapshot)
        assert_type(await branch.fork("draft", at=head), aio.Branch)
        assert_type(await branch.fork_many(["a"]), list[aio.Branch])
        assert_type(await branch.delete(), None)
        assert_type(await db.put("doc", b""), aio.Snapshot)
        assert_type(await db.diff(branch, head), list[hropedb.Edit])
        assert_type(await db.docs(), list[str])
        assert_type((await db.prefix_tree([branch, head])).snapshots, list[aio.Snapshot])
        assert_type(await db.chat("run").fork("retry"), aio.Chat)
        assert_type(await db.chat("run"), aio.Chat)
        assert_type(branch.log(), AsyncGenerator[aio.Snapshot])
        assert_type(head.stream(), AsyncGenerator[bytes])
        async with db.transaction() as tx:
            await tx.branch("doc").append("more")
            await tx.branch("doc").fork("side").append("more")
            assert_type(await tx.checkout("doc"), aio.Snapshot)
        await db.put("doc", "text", athor="ann")  # type: ignore[call-arg]
        await branch.read("0")  # type: ignore[arg-type]
