"""`HropeChatMessageHistory`, beside LangChain's own history and inside a chain."""

import asyncio
import random

import pytest
from langchain_core import messages as lc
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory

from hropedb.integrations.langchain import HropeChatMessageHistory

pytestmark = pytest.mark.filterwarnings(
    "ignore::langchain_core._api.deprecation.LangChainDeprecationWarning"
)

USAGE = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
MESSAGES = [
    lc.SystemMessage("Be brief.\n"),
    lc.HumanMessage("Où? 😀\u2028", name="ann", id="1", additional_kwargs={"a": [1, None]}),
    lc.HumanMessage([{"type": "text", "text": "This"}, {"type": "image", "base64": "AAAA"}]),
    lc.HumanMessage("", role="owner", mood="calm"),
    lc.AIMessage("", tool_calls=[{"name": "f", "args": {"n": 1}, "id": "c"}], usage_metadata=USAGE),
    lc.AIMessageChunk("Par", response_metadata={"model": "m"}),
    lc.ToolMessage("No", tool_call_id="c", status="error", artifact={"rows": [0.5]}),
    lc.FunctionMessage("Done", name="f"),
    lc.ChatMessage("Hm", role="user"),
    lc.ChatMessageChunk("Hm", role="critic"),
]


def test_random_calls_agree_with_langchains_history(db):
    rng = random.Random(1)
    ids = ["a", "a/b", "", "a/../b"]
    pairs = [(HropeChatMessageHistory(id, db), InMemoryChatMessageHistory()) for id in ids]
    for _ in range(120):
        some = rng.sample(MESSAGES, rng.randrange(4))
        name, *args = rng.choice(
            [
                ("add_message", rng.choice(MESSAGES)),
                *((name, some) for name in ("add_messages", "aadd_messages", "assign")),
                *((name, "Hi") for name in ("add_user_message", "add_ai_message")),
                (rng.choice(["clear", "aclear"]),),
            ]
        )
        ours, theirs = pair = rng.choice(pairs)
        for history in pair:
            if name == "assign":
                history.messages = list(some)
            elif asyncio.iscoroutine(result := getattr(history, name)(*args)):
                asyncio.run(result)
        assert ours.messages == theirs.messages
    assert asyncio.run(ours.aget_messages()) == theirs.messages


@pytest.mark.slow
def test_a_chain_sends_what_it_would_with_langchains_history(location):
    def converse(history_of):
        sent, config = [], {"configurable": {"session_id": "users/17/trip"}}
        model = FakeListChatModel(responses=["One", "Two", "Three"])
        watched = RunnableLambda(lambda messages: sent.append(messages) or messages) | model
        chain = RunnableWithMessageHistory(watched, history_of)
        chain.invoke([lc.HumanMessage("First")], config)
        list(chain.stream([lc.HumanMessage("Second")], config))
        asyncio.run(chain.ainvoke([lc.HumanMessage("Third")], config))
        return [[(message.type, message.content) for message in each] for each in sent]

    theirs = InMemoryChatMessageHistory()
    sent = converse(lambda session_id: HropeChatMessageHistory(session_id, location))
    assert sent == converse(lambda _: theirs)
    assert len(sent[-1]) == 5


def test_it_is_an_ordinary_chat(embedded):
    history = HropeChatMessageHistory("users/17", embedded)
    history.clear()
    assert embedded.docs() == []
    history.add_user_message("A refund, please")
    history.chat.append([{"role": "assistant", "content": "A refund it is"}])
    assert history.messages == [lc.HumanMessage("A refund, please"), lc.AIMessage("A refund it is")]
    assert [(h.doc, h.line) for h in embedded.grep("refund", role="user")] == [
        ("histories/users/17", 0)
    ]
    history.chat.fork("retry", messages=1)
    assert len(HropeChatMessageHistory("users/17", embedded, branch="retry").messages) == 1
    with pytest.raises(ValueError, match="JSON"):
        history.add_messages([MESSAGES[0], lc.ToolMessage("", tool_call_id="c", artifact=object())])
    assert len(history.messages) == 2
