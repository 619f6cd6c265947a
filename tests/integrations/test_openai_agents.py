"""`HropeSession`, beside the Agents SDK's own sessions and inside its runner."""

import asyncio
import random

import pytest
from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.extensions.memory import AdvancedSQLiteSession
from agents.memory import Session
from agents.testing import ScriptedModel, assistant_message, function_call

import hropedb
from hropedb.integrations.openai_agents import HropeSession

pytestmark = pytest.mark.slow
set_tracing_disabled(True)

IDS = ["a", "a/b", "a%2Fb", "", "/", "a//b", "../a", "tab\t", "é" * 400]


@function_tool
def look_up(order: int) -> str:
    """Says where an order is."""
    return f"Order {order} has shipped 📦"


async def converse(session, questions):
    """Returns what the model was sent. Each question takes a call of the tool."""
    script = []
    for n, _ in enumerate(questions):
        script.append([function_call("look_up", {"order": n}, call_id=f"{questions[n]}-call")])
        script.append([assistant_message(f"Answer {n}", item_id=f"{questions[n]}-answer")])
    agent = Agent(name="Support", model=(model := ScriptedModel(script)), tools=[look_up])
    for number, question in enumerate(questions):
        if number % 2:
            async for _ in Runner.run_streamed(agent, question, session=session).stream_events():
                pass
        else:
            await Runner.run(agent, question, session=session)
    return [call.input for call in model.calls]


@pytest.mark.parametrize("settings", [None, {"limit": 2}, {"limit": 5}])
def test_the_model_sees_what_it_would_with_sqlite(location, settings):
    async def check():
        theirs, questions = SQLiteSession("s", session_settings=settings), ["one", "two", "three"]
        async with HropeSession("s", location, session_settings=settings) as ours:
            assert isinstance(ours, Session)
            assert await converse(ours, questions) == await converse(theirs, questions)
        async with HropeSession("s", location) as again:
            assert await again.get_items() == await theirs.get_items(99)
            assert len(again.chat) == 12
        theirs.close()

    asyncio.run(check())


def test_random_calls_agree_with_sqlite(db, tmp_path):
    rng = random.Random(1)
    pairs = [(HropeSession(id, db), SQLiteSession(id, tmp_path / "sessions.db")) for id in IDS]

    def item():
        text = "".join(rng.choices(["a", "\n", "\u2028", "😀", "\ud83d", '"', "\0"], k=5))
        return rng.choice([{"role": "user", "content": text}, {"output": [text, 2**70, 0.1, None]}])

    async def check():
        for _ in range(300):
            name, *args = rng.choices(
                [
                    ("add_items", [item() for _ in range(rng.randrange(4))]),
                    ("get_items", rng.choice([None, 0, 1, 3, 99])),
                    ("pop_item",),
                    ("clear_session",),
                ],
                weights=[4, 4, 2, 1],
            )[0]
            ours, theirs = rng.choice(pairs)
            assert await getattr(ours, name)(*args) == await getattr(theirs, name)(*args)

    asyncio.run(check())
    for _, theirs in pairs:
        theirs.close()


def test_a_fork_at_a_turn_holds_what_the_sdks_branch_does(db):
    async def check():
        ours = HropeSession("users/17/trip", db)
        theirs = AdvancedSQLiteSession(session_id="s", create_tables=True)
        for session in ours, theirs:
            await converse(session, ["one", "two", "three"])
        whole = await ours.get_items()
        for turn in 1, 2, 3:
            await theirs.switch_to_branch("main")
            await theirs.create_branch_from_turn(turn)
            fork = await ours.fork(f"at-{turn}", turn=turn)
            assert await converse(fork, ["instead"]) == await converse(theirs, ["instead"])
        fork.close()
        reopened = HropeSession("users/17/trip", db, branch="at-3")
        assert await reopened.get_items() == await theirs.get_items()
        assert await (await ours.fork("short", items=3)).get_items() == whole[:3]
        assert await (await ours.fork("all")).get_items() == await ours.get_items() == whole
        with pytest.raises(ValueError, match="no turn 4: the session has 3"):
            await ours.fork("late", turn=4)
        with pytest.raises(hropedb.AlreadyExistsError):
            await ours.fork("all")
        theirs.close()

    asyncio.run(check())
    assert db.erase("sessions/users/17").documents == ["sessions/users/17/trip"]


def test_callers_at_once_each_get_their_own_item(db):
    async def check():
        sessions = [HropeSession("s", db) for _ in range(12)]
        await asyncio.gather(*(each.add_items([{"n": n}]) for n, each in enumerate(sessions)))
        return await asyncio.gather(*(each.pop_item() for each in sessions))

    assert sorted(item["n"] for item in asyncio.run(check())) == list(range(12))
