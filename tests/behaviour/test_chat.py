import json
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from bench import corpus
from hropedb import ConflictError, InvalidInputError, MergeConflictError, NotFoundError
from tests import needs
from tests.history.oracles import best_match, lcp

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"b": 1,\n"a": 2}'}}
MESSAGES = [
    {"role": "system", "content": "Line\nbreaks\r\n, \u2028, \x85, \0 and 😀"},
    {"content": [{"type": "text", "text": "Hi"}], "role": "user"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "", "z": 1.5, "a": 2**70},
    {"role": "assistant", "content": "Done"},
]


@pytest.fixture
def chat(db):
    made = db.chat("runs/1")
    made.append(MESSAGES)
    return made


def test_messages_are_kept_exactly_with_their_key_order(chat):
    assert json.dumps(chat.messages()) == json.dumps(MESSAGES)
    assert len(chat) == 5
    assert chat.messages(1, 3) == MESSAGES[1:3]
    assert [chat.messages(last=n) for n in (0, 2, 9)] == [[], MESSAGES[3:], MESSAGES]


def test_a_chat_is_made_by_its_first_append(db):
    chat = db.chat("new")
    assert (len(chat), chat.messages(), db.docs()) == (0, [], [])
    chat.append(MESSAGES[:1])
    assert db.docs() == ["new"]
    with pytest.raises(NotFoundError):
        db.chat("new", branch="mian").messages()


def test_replace_and_fork_count_in_messages(chat):
    summary = {"role": "user", "content": "summary"}
    retry = chat.fork("retry", messages=2)
    chat.replace(1, 4, [summary])
    retry.append([summary])
    assert chat.messages() == [MESSAGES[0], summary, MESSAGES[4]]
    assert retry.messages() == [*MESSAGES[:2], summary]
    assert chat.fork("copy").messages() == chat.messages()
    assert chat.fork("blank", messages=0).messages() == []


def test_branches_merge_by_message(chat):
    other = chat.fork("other")
    chat.replace(0, 1, MESSAGES[4:])
    other.append(MESSAGES[:1])
    chat.branch.merge(other)
    assert chat.messages() == [MESSAGES[4], *MESSAGES[1:], MESSAGES[0]]


def test_a_file_with_no_last_newline_can_be_continued(db):
    db.put("log", '{"role": "user"}\r\n{"role": "assistant"}')
    db.chat("log").append([{"role": "tool"}])
    assert [m["role"] for m in db.chat("log").messages()] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 2), (1, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize("count", [0, 2])
def test_replace_never_joins_messages_in_a_file_with_no_last_newline(db, start, stop, count):
    db.put("log", '\ufeff{"n": 0}\r\n{"n": 1}')
    expected, new = [{"n": 0}, {"n": 1}], [{"new": n} for n in range(count)]
    db.chat("log").replace(start, stop, new)
    expected[start:stop] = new
    assert db.chat("log").messages() == expected


def test_a_message_cut_inside_an_emoji_is_kept(db, chat):
    cut = [{"content": "Nice day \ud83d", "\ude00": ["\\\ud83d", "😀"]}]
    chat.append(cut)
    chat.replace(0, 1, cut)
    assert chat.messages() == [*cut, *MESSAGES[1:], *cut]
    assert json.loads(chat.read(5, unit="line")) == cut[0]


def turns(*numbers):
    return [{"n": number} for number in numbers]


def chat_of(db, appends):
    made = db.chat("turns")
    for numbers in appends:
        made.append(turns(*numbers))
    return made


APPENDS = [[[0], [1], [2], [3], [4]], [[0], [1, 2, 3], [4]], [[0, 1, 2, 3, 4]]]


@pytest.mark.parametrize("appends", APPENDS)
@pytest.mark.parametrize("count", [0, 3])
def test_a_fork_at_a_turn_has_no_later_turn_to_drop(db, appends, count):
    chat = chat_of(db, appends)
    fork = chat.fork("fork", messages=count)
    assert fork.messages() == turns(*range(count))
    assert all(fork.read().startswith(snapshot.read()) for snapshot in fork.log())
    assert fork.head in list(db.snapshots("turns"))
    retry = fork.fork("retry")
    retry.append(turns("other"))
    with pytest.raises(MergeConflictError):
        chat.branch.merge(retry)
    chat.branch.merge(fork)
    assert chat.messages() == turns(0, 1, 2, 3, 4)


@pytest.mark.parametrize("appends", APPENDS)
def test_an_edit_in_a_fork_merges_with_the_later_turns_either_way(db, appends):
    chat = chat_of(db, appends)
    fork = chat.fork("fork", messages=3, author="ada")
    assert fork.head.author == "ada"
    fork.replace(0, 1, turns("edited"))
    other_way = fork.fork("other way")
    other_way.branch.merge(chat)
    chat.branch.merge(fork)
    assert chat.messages() == other_way.messages() == turns("edited", 1, 2, 3, 4)


def test_a_fork_starts_at_the_turns_own_snapshot_and_not_at_one_since_rewritten(db):
    chat = db.chat("turns")
    first = chat.append(turns(0))
    chat.append(turns(1))
    assert chat.fork("first", messages=1).head == first
    chat.replace(0, 0, turns("inserted"))
    chat.branch.merge(chat.fork("second", messages=2))
    assert chat.messages() == turns("inserted", 0, 1)


def test_a_transaction_reads_a_chat_that_is_not_made_yet(db):
    with db.transaction() as tx:
        assert (len(tx.chat("new")), tx.chat("new").messages(last=3)) == (0, [])
        tx.chat("new").append(turns(0, 1))
        tx.chat("new").fork("fork", messages=1).replace(1, 1, turns(2))
    assert db.chat("new", "fork").messages() == turns(0, 2)
    assert len(tx.snapshots) == 3


def test_mistakes_change_nothing(db, chat):
    head = chat.head
    for mistake in (
        lambda: chat.append(MESSAGES[0]),
        lambda: chat.append(["text"]),
        lambda: chat.append([{"content": float("nan")}]),
        lambda: chat.append([{1: "a key that JSON would change"}]),
        lambda: chat.replace(4, 6, []),
        lambda: chat.fork("far", messages=6),
        lambda: chat.messages(6),
    ):
        with pytest.raises(InvalidInputError):
            mistake()
    with pytest.raises(ConflictError):
        chat.append(MESSAGES, expect="0" * 64)
    assert (chat.head, db.branches("runs/1")) == (head, ["main"])


def as_text(messages):
    return "".join(
        json.dumps(m, ensure_ascii=False, separators=(",", ":")) + "\n" for m in messages
    )


def test_real_transcripts_read_back_at_every_turn_and_share_what_brute_force_says(db, location):
    transcripts = corpus.transcripts(needs.data("transcripts/tau-airline-gpt4o.jsonl.gz"))
    assert len(transcripts) == 200
    conversations = [t["messages"] for t in transcripts[:: 20 if "://" in location else 1]]
    chats = [db.chat(f"runs/{number}") for number in range(len(conversations))]

    def store(chat, messages):
        for turn, message in enumerate(messages, 1):
            chat.append([message])
            assert chat.messages() == messages[:turn]
        assert chat.read() == as_text(messages)

    with ThreadPoolExecutor(16) as pool:  # writers that wait together share a commit
        list(pool.map(store, chats, conversations))

    texts = list(map(as_text, conversations))
    tree = db.prefix_tree(chats)
    assert tree.order == sorted(range(len(texts)), key=texts.__getitem__)
    assert tree.shared == [0, *(lcp(a, b) for a, b in pairwise(sorted(texts)))]
    rng = random.Random(0)
    heads = {(f"runs/{number}", "main"): text for number, text in enumerate(texts)}
    for text in texts:
        probe = text[: rng.randrange(len(text))] + rng.choice(["", "?"])
        assert db.match(probe)[:3] == best_match(heads, probe)


def test_replace_needs_both_ends(db):
    with pytest.raises(InvalidInputError, match="stop"):
        db.chat("run").replace(0, None, [])
