"""The loop never waits for the store, and a task may be cancelled at any moment."""

import asyncio
import inspect
import io
import os
import threading

import pytest

import hropedb
from hropedb import aio
from hropedb.sdk.sync import peer_of


class Gate:
    """A real store whose next call of one method waits until the test lets it through."""

    def __init__(self, db):
        self.service, self.held, self.threads, self.streams = db._service, None, set(), []
        self.reached, self.opened = threading.Event(), threading.Event()

    def sync_peer(self):
        return peer_of(self.service)

    def __getattr__(self, name):
        def call(*args):
            self.threads.add(threading.current_thread())
            if name == self.held:
                self.held = None
                self.reached.set()
                assert self.opened.wait(30)
            result = getattr(self.service, name)(*args)
            if name == "stream":
                self.streams.append(result.chunks)
            return result

        return call

    async def cancel_inside(self, method, coroutine):
        self.held = method
        task = asyncio.create_task(coroutine)
        assert await asyncio.to_thread(self.reached.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.fixture
def gate(embedded):
    gate = Gate(embedded)
    yield gate
    assert threading.current_thread() not in gate.threads


@pytest.fixture
def db(gate):
    return aio.Database(lambda: hropedb.Database(gate))


def test_nothing_asks_the_store_from_the_loop(db, gate):
    async def main():
        async with db:
            branch = await db.create("doc", "text")
            await branch.fork("side", at=await branch.head)
            async with db.transaction() as tx:
                side = tx.branch("doc", "side")
                forked = await tx.branch("doc").fork("third", at=side)
                forked.append("!")
                tx.branch("doc").reset(tx.branch("doc"))
            assert await db.chat("chat").count() == 0
            assert [await made.read() async for made in branch.log()] == ["text"]

    asyncio.run(main())
    assert gate.threads


def test_a_cancelled_write_can_not_overtake_a_later_one(db, gate):
    async def main():
        await gate.cancel_inside("commit", db.put("doc", "cancelled"))
        later = asyncio.create_task(db.put("doc", "later"))
        never = asyncio.create_task(db.put("never", ""))
        assert (await asyncio.wait([later, never], timeout=0.05))[0] == set()
        never.cancel()
        await asyncio.wait([never])
        gate.opened.set()
        assert [await made.read() async for made in (await later).log()] == ["later", "cancelled"]
        assert await db.docs() == ["doc"]

    asyncio.run(main())


def test_a_cancelled_read_delays_only_close(db, gate):
    async def main():
        await gate.cancel_inside("verify", db.verify())
        await db.put("doc", "")
        closing = asyncio.create_task(db.close())
        assert (await asyncio.wait([closing], timeout=0.05))[0] == set()
        closing.cancel()
        gate.opened.set()
        await db.close()
        with pytest.raises(hropedb.UnavailableError):
            await db.docs()

    asyncio.run(main())


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_cancelled_upload_stops_and_writes_nothing(db, gate, in_transaction):
    file = io.BytesIO(bytes(8 << 20))

    async def upload():
        if not in_transaction:
            return await db.put("doc", file)
        async with db.transaction() as tx:
            return await tx.put("doc", content=file)

    async def main():
        await gate.cancel_inside("commit", upload())
        gate.opened.set()
        assert await db.docs() == []

    asyncio.run(main())
    assert file.tell() == 0


def test_a_cancelled_import_stops_at_its_next_step(db, gate, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        (tmp_path / f"in/{number}").write_text("content")
    reports = []

    def progress(done, total):
        reports.append(done)
        gate.reached.set()
        assert gate.opened.wait(30)

    async def main():
        await gate.cancel_inside(None, db.import_folder(tmp_path / "in", progress=progress))
        gate.opened.set()
        await db.close()

    asyncio.run(main())
    assert len(reports) == 1


@pytest.mark.parametrize("ending", ["dropped", "aclose", "cancel"])
def test_a_stream_is_released_however_it_ends(db, gate, ending):
    async def first(chunks):
        return await anext(chunks)

    async def main():
        made = await db.put("doc", bytes(3 << 20))
        if ending == "cancel":
            await gate.cancel_inside("stream", first(made.stream()))
            gate.opened.set()
        else:
            chunks = made.stream()
            assert await first(chunks)
            if ending == "aclose":
                await chunks.aclose()
                assert inspect.getgeneratorstate(gate.streams[0]) == "GEN_CLOSED"

    asyncio.run(main())
    asyncio.run(db.close())
    assert [inspect.getgeneratorstate(chunks) for chunks in gate.streams] == ["GEN_CLOSED"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_connection_survives_fork(folder):
    db = aio.connect(folder)
    asyncio.run(db.put("doc", "parent"))
    if not (child := os.fork()):
        try:
            asyncio.run(asyncio.wait_for(db.append("doc", ", child"), 20))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert db.sync.checkout("doc").read() == "parent, child"
    asyncio.run(db.close())
