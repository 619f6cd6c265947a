import asyncio

import pytest

from hropedb import aio


def test_a_watch_begins_at_the_call_and_loses_nothing_to_a_timeout(location):
    async def scenario():
        async with aio.connect(location) as db:
            await db.put("p/old", "")
            watch = db.watch(prefix="p/")
            async with db.transaction() as tx:
                tx.put("p/a", "v1")
                tx.label("p/a", "live")
                tx.set_attrs("p/a", {"n": 1})
            assert [(await anext(watch)).action for _ in range(3)] == ["commit", "create", "attrs"]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.02)
            position = watch.position
            assert [entry.attrs async for entry in db.list_docs(where={"n": 1})] == [{"n": 1}]
            assert (await db.erase("p/a")).documents == ["p/a"]
            purge = await anext(watch)
            assert purge.is_purge
            assert [move async for move in db.watch(after=position, timeout=0)] == [purge]

    asyncio.run(scenario())
