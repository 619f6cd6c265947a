import asyncio
import inspect
import io

import pytest

import hropedb
from hropedb import aio
from hropedb.aio.transaction import TransactionBranch, TransactionChat, TransactionTree
from hropedb.sdk import transaction

PAIRS = [
    (hropedb.Database, aio.Database),
    (hropedb.Branch, aio.Branch),
    (hropedb.Snapshot, aio.Snapshot),
    (hropedb.Chat, aio.Chat),
    (hropedb.Tree, aio.Tree),
    (transaction.TransactionTree, TransactionTree),
    (hropedb.Transaction, aio.Transaction),
    (transaction.TransactionBranch, TransactionBranch),
    (transaction.TransactionChat, TransactionChat),
]


@pytest.mark.parametrize(("blocking", "mirror"), PAIRS)
def test_every_public_name_is_mirrored_with_its_signature(blocking, mirror):
    names = [name for name in dir(blocking) if not name.startswith("_")]
    assert [name for name in names if not hasattr(mirror, name)] == [], "add them to hropedb/aio"
    for name in names:
        if inspect.isfunction(method := getattr(blocking, name)):
            mirrored = getattr(mirror, name)
            assert inspect.signature(mirrored) == inspect.signature(method)
            if "Iterator" in str(inspect.signature(method).return_annotation):
                assert inspect.isasyncgenfunction(mirrored), name


def test_every_public_attribute_is_mirrored(embedded, folder):
    db = aio.connect(folder)
    for blocking, mirror in [(embedded, db), (embedded.transaction(), db.transaction())]:
        assert all(hasattr(mirror, name) for name in vars(blocking) if not name.startswith("_"))


async def listed(items):
    return [item async for item in items]


def test_a_chat_in_a_transaction(folder):
    async def main():
        async with aio.connect(folder) as db:
            await db.chat("run").append([{"n": 0}])
            async with db.transaction() as tx:
                tx.chat("run").append([{"n": await tx.chat("run").count()}])
                await tx.chat("run").fork("retry", messages=1).append([{"n": 2}])
            assert await db.chat("run").messages() == [{"n": 0}, {"n": 1}]
            assert await db.chat("run", "retry").messages() == [{"n": 0}, {"n": 2}]

    asyncio.run(main())


def test_the_interface(location):
    async def main():
        async with aio.connect(location) as db:
            main = await db.create("notes/plan", "Hello world\nsecond\n")
            first = await main.head
            edited = await main.edit([(6, 5, "there")], expect=first, meta={"step": 1})
            assert (edited.parents, edited.length) == ((first.id,), 19)
            with pytest.raises(hropedb.ConflictError):
                await main.append("!", expect=first)
            draft, other = await main.fork_many(["draft", "other"], at=edited)
            await draft.append(first.span(0, 5))
            assert await db.lcp(draft, first) == 6
            assert await db.diff(main, draft) == [(19, 0, "Hello")]
            assert await main.merge(draft) == await draft.head == db.sync.checkout("notes/plan")
            assert (await db.match(first, prefix="notes/")).length == 6
            tree = await db.prefix_tree([main, other])
            assert (tree.unique_length, await tree.snapshots[1].read(0, 5)) == (24, "Hello")
            await main.reset(first)
            assert [await made.read(6, 11) async for made in other.log()] == ["there", "world"]
            assert [move.action async for move in main.moves(limit=2)] == ["reset", "forward"]
            assert await listed(db.snapshots(meta={"step": 1})) == [edited]
            assert await listed(db.heads("notes/")) == [first]
            assert len(await listed(db.changes())) == 7
            assert {main, await db.branch("notes/plan")} == {main}

            data = bytes(range(256)) * 10_000
            stored = await db.put("file", io.BytesIO(data))
            assert b"".join(await listed(stored.stream())) == data
            await db.delete("notes/plan")
            with pytest.raises(hropedb.NotFoundError):
                await listed(main.log())
            assert (await db.verify()).problems == []

    asyncio.run(main())


def test_chats_and_long_listings(folder):
    async def main():
        db = aio.connect(folder)
        chat = db.chat("run")
        await asyncio.gather(*(chat.append([{"n": n}]) for n in range(96)))
        assert sorted(message["n"] for message in await chat.messages()) == list(range(96))
        assert len(await listed(chat.log())) == len(await listed(chat.branch.moves())) == 96
        retry = await (await db.chat("run")).fork("retry", messages=3)
        assert (await retry.count(), retry.branch.name) == (3, "retry")
        await db.close()

    asyncio.run(main())


def test_transactions_with_or_without_await(location):
    async def main():
        db = await aio.connect(location)
        await (await db.create("doc", "a\n")).fork("side")
        await db.append("doc", "b\n", branch="side")
        async with db.transaction() as tx:
            tx.put("one", "1")
            await (await tx.create("two", "2")).append("!")
            tx.branch("doc").merge(tx.branch("doc", "side"))
            tx.branch("doc").append("c\n")
            assert await db.docs() == ["doc"]
        assert [await made.read() for made in tx.snapshots] == [
            "1",
            "2",
            "2!",
            "a\nb\n",
            "a\nb\nc\n",
        ]

        with pytest.raises(hropedb.ConflictError):
            async with db.transaction() as tx:
                await tx.put("copy", await tx.branch("one").read())
                await db.put("one", "moved")
        with pytest.raises(KeyError):
            async with db.transaction() as tx:
                tx.put("copy", "")
                raise KeyError
        assert await db.docs() == ["doc", "one", "two"]
        await db.close()

    asyncio.run(main())


def test_sync_and_folders(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/file").write_text("content")

    async def main():
        one, two = aio.connect(tmp_path / "one"), aio.connect(tmp_path / "two")
        await one.import_folder(tmp_path / "in")
        await one.push(two)
        await two.extract(tmp_path / "out")
        await asyncio.gather(one.close(), two.close())

    asyncio.run(main())
    assert (tmp_path / "out/file").read_text() == "content"


def test_opening_and_closing(folder):
    db = aio.connect(folder, create=False)

    async def opened():
        return await db

    with pytest.raises(hropedb.NotFoundError):
        asyncio.run(opened())
    hropedb.connect(folder).close()
    asyncio.run(db.put("doc", "any loop will do"))
    assert asyncio.run(opened()) is db
    unused = aio.connect(folder / "unused")
    for closing in (db, db, unused):
        asyncio.run(closing.close())
        with pytest.raises(hropedb.UnavailableError, match="closed"):
            asyncio.run(closing.docs())
    assert not (folder / "unused").exists()


def test_what_a_transactions_write_returns_does_not_depend_on_earlier_writes(folder):
    async def main():
        async with aio.connect(folder) as db:
            await (await db.create("doc", "a\n")).fork("side")
            await db.append("doc", "b\n", branch="side")
            await db.chat("run").append([{"n": 0}])
            async with db.transaction() as tx:
                side = tx.branch("doc", "side")
                side.append("later\n")
                tx.branch("doc").merge(side)  # the committed head, so without "later"
                tx.create("new", "1").append("2")
                tx.branch("doc").fork("copy", at=side).append("c\n")
                tx.chat("run").fork("retry").append([{"n": 1}])
                with pytest.raises(hropedb.NotFoundError):
                    await tx.branch("doc").fork("lost", at=tx.branch("doc", "missing"))
                with pytest.raises(hropedb.InvalidInputError, match="not of the document"):
                    tx.branch("doc").reset(tx.chat("run"))
            assert await db.branches("doc") == ["copy", "main", "side"]
            assert await (await db.checkout("doc")).read() == "a\nb\n"
            assert await (await db.checkout("doc", "copy")).read() == "a\nb\nc\n"
            assert await (await db.checkout("new")).read() == "12"
            assert await db.chat("run", "retry").count() == 2

            with pytest.raises(hropedb.ConflictError):
                async with db.transaction() as tx:
                    await tx.branch("doc").reset(tx.branch("doc", "side"))
                    await db.append("doc", "moved", branch="side")

    asyncio.run(main())
