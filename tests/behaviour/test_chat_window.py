"""What a chat window needs: turns, the tree of branches, pop, clear, and a chat as it was."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from hropedb import ConflictError, InvalidInputError, NotFoundError


def say(text, role="user"):
    return {"role": role, "content": text}


def test_each_turn_names_the_snapshot_that_wrote_it(db):
    chat = db.chat("c")
    assert chat.turns() == []
    first = chat.append([say("yes"), say("yes")], author="Ann", meta={"model": "m"})
    second = chat.append([say("yes")])
    third = chat.append([say("old"), say("end")], author="Bo")
    edit = chat.replace(3, 4, [say("new")], author="Cy")
    turns = chat.turns()
    assert [turn.message for turn in turns] == chat.messages()
    assert [turn.snapshot for turn in turns] == [s.id for s in (first, first, second, edit, third)]
    assert (turns[0].time, turns[0].author, turns[0].meta) == (first.time, "Ann", {"model": "m"})
    assert chat.turns(last=2) == chat.turns(3) == turns[3:] and turns[3].index == 3
    assert chat.fork("retry", messages=3).turns() == turns[:3]
    with pytest.raises(InvalidInputError, match="out of range"):
        chat.turns(9)


def paths(node, above=()):
    yield above, node.branches
    for child in node.children:
        yield from paths(child, (*above, child.message["content"]))


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_is_the_trie_of_the_branches(db, seed):
    rng, chats = random.Random(seed), [db.chat("c")]
    assert chats[0].tree().children == []
    chats[0].append([say("start")])
    for number in range(25):
        chat = rng.choice(chats)
        if rng.random() < 0.3:
            chats.append(chat.fork(f"b{number}", messages=rng.randint(1, len(chat))))
        else:
            chat.append([say(rng.choice("ab")) for _ in range(rng.randint(1, 2))])
    expected = {}
    for chat in sorted(chats, key=lambda chat: chat.branch.name):
        said = tuple(message["content"] for message in chat.messages())
        for count in range(len(said) + 1):
            expected.setdefault(said[:count], []).append(chat.branch.name)
    assert sorted(paths(chats[-1].tree())) == sorted(expected.items())


def test_alternatives_stand_in_the_order_in_which_they_were_written(db):
    chat = db.chat("c")
    chat.append([say("?")])
    for name in ("z", "a", "m"):
        chat.fork(name).append([say(name, "assistant")])
    db.chat("c", "z").append([say("more")])
    [question] = chat.tree().children
    assert [answer.branches for answer in question.children] == [["z"], ["a"], ["m"]]


def test_pop_gives_each_message_to_one_caller(db):
    chat = db.chat("c")
    assert chat.pop() is None and db.docs() == []
    chat.append([say(str(n)) for n in range(20)])
    with ThreadPoolExecutor(4) as pool:
        popped = list(pool.map(lambda _: chat.pop(), range(24)))
    assert sorted(int(m["content"]) for m in popped if m) == list(range(20))
    assert chat.messages() == [] and len(list(chat.log())) == 21


def test_pop_and_clear_take_a_write_s_options(db):
    chat = db.chat("c")
    old = chat.append([say("a"), say("b"), say("c")])
    assert [chat.pop(idempotency_key="once") for _ in "12"] == [say("c")] * 2
    for write in (chat.pop, chat.clear):
        with pytest.raises(ConflictError):
            write(expect=old)
    with db.transaction() as tx:
        tx.chat("c").pop()
        tx.chat("c").append([say("d")])
    assert chat.messages() == [say("a"), say("d")]
    assert chat.clear(author="Ann").author == "Ann" and chat.messages() == []
    db.put("plain", "no message\n")
    with pytest.raises(InvalidInputError, match="not a chat"):
        db.chat("plain").pop()
    assert db.checkout("plain").read() == "no message\n"


def test_a_chat_as_it_was_is_for_reading(db):
    chat = db.chat("c")
    first = chat.append([say("a")])
    chat.branch.tag("v1")
    chat.append([say("b")])
    for old in (db.chat("c", at=first.id), db.chat("c", at="v1"), db.chat("c", as_of=first.time)):
        assert (old.messages(), len(old), old.head) == ([say("a")], 1, first)
        assert [turn.snapshot for turn in old.turns()] == [first.id]
        with pytest.raises(InvalidInputError, match="for reading"):
            old.append([say("c")])
    with pytest.raises(NotFoundError):
        db.chat("typo", at="v1").messages()
    with pytest.raises(InvalidInputError, match="either"):
        db.chat("c", "side", at="v1")
