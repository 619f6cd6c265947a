"""A chat window over REST."""

from tests.server.helpers import problem

A, B = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}


def test_a_chat_has_an_etag_and_can_be_read_as_it_was(api):
    first = api.post("/v1/chats/c", json={"messages": [A], "author": "Ann"}).json()["id"]
    read = api.get("/v1/chats/c")
    assert (read.json(), read.headers["etag"]) == ({"messages": [A]}, f'"{first}"')
    seen = {"if-none-match": read.headers["etag"]}
    assert api.get("/v1/chats/c", headers=seen).status_code == 304
    api.post("/v1/chats/c", json={"messages": [B]})
    assert api.get("/v1/chats/c", headers=seen).json() == {"messages": [A, B]}
    assert api.get("/v1/chats/c", params={"at": first}).json() == {"messages": [A]}
    turn = api.get("/v1/chat-turns/c").json()["turns"][0]
    assert (turn["message"], turn["snapshot"], turn["author"], turn["meta"]) == (
        A,
        first,
        "Ann",
        {},
    )
    tree = api.get("/v1/chat-trees/c").json()["turns"]
    assert [(each["parent"], each["ends"]) for each in tree] == [(None, []), (0, ["main"])]


def test_pop_and_clear(api):
    old = api.post("/v1/chats/c", json={"messages": [A, B]}).headers["etag"]
    assert api.post("/v1/chat-pops/c").json() == {"message": B}
    assert problem(api.post("/v1/chat-pops/c", headers={"if-match": old})) == (412, "conflict")
    assert api.delete("/v1/chats/c").json()["length"] == 0
    assert api.post("/v1/chat-pops/c").json() == {"message": None}


def test_chat_operations_in_a_batch(api, embedded):
    operations = [
        {"op": "append_messages", "doc": "c", "messages": [A, A, B]},
        {"op": "pop_message", "doc": "c"},
        {"op": "fork_chat", "doc": "c", "name": "retry", "messages": 1},
        {"op": "replace_messages", "doc": "c", "start": 0, "stop": 1, "messages": [B]},
    ]
    assert api.post("/v1/batch", json={"operations": operations}).is_success
    assert (embedded.chat("c").messages(), embedded.chat("c", "retry").messages()) == ([B, A], [A])
