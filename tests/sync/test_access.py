"""No call of a sync gets around a token's prefix or rights."""

from contextlib import ExitStack

import pytest

import hropedb
from hropedb import AccessError, NotFoundError
from hropedb.sdk.sync import peer_of
from hropedb.storage.records import Note
from hropedb.sync import wire
from hropedb.sync.peer import (
    AncestryQuestion,
    Attrs,
    Copy,
    Head,
    HistoryRange,
    LogPoint,
    RecipePart,
    RecipeRequest,
    Rewrite,
    SnapshotName,
)
from hropedb_server.auth import tokens
from tests.backends.http import serving
from tests.sync.support import contents, noise

SECRET = noise(400_000)
OTHERS = ["team0", "team1 x", "team1.", "team10", "team10/a", "team2/secret"]


@pytest.fixture
def client(target, tmp_path):
    for name in ("team1", "team1/a"):
        target.put(name, name.encode())
    for name in OTHERS:
        target.put(name, SECRET)
    backend = target._service.backend
    secrets = {rights: tokens.create(backend, rights, "team1")[1] for rights in ("read", "write")}
    with serving(tmp_path / "target") as url, ExitStack() as stack:
        yield lambda rights: stack.enter_context(hropedb.connect(url, token=secrets.get(rights)))


def calls_naming(theirs, mine, root):
    doc, snapshot = theirs
    stolen = [Copy(theirs, 0, 10)]
    return [
        ("heads", [doc], ("", "")),
        ("heads", doc, ("", "")),
        ("find", [(doc, "main")]),
        ("divergence", [AncestryQuestion(doc, snapshot, snapshot, 0)]),
        ("has", [mine, theirs]),
        ("hold", b"lease", [doc], False),
        ("history", [HistoryRange(doc, [snapshot], [])]),
        ("recipes", [RecipeRequest(theirs, [])]),
        ("recipes", [RecipeRequest(mine, [theirs])]),
        ("roots", [theirs]),
        ("outline", theirs, 1, [0]),
        ("read", theirs, [(0, 10)]),
        ("drafted", doc, root),
        ("receive", [RecipePart(doc, "bytes", root, 0, [b"x"])]),
        ("receive", [RecipePart(mine.doc, "bytes", root, 0, stolen)]),
        ("move", b"lease", [Head(doc, "new", "bytes", False, snapshot)], []),
        ("rewrite", Rewrite(doc, "main", root, None, True, None, Note(), "key")),
        ("metadata", [doc]),
        ("merge_attrs", [Attrs(doc, '{"k":1}', '{"k":1}')]),
        ("label_history", doc, "live", None),
        ("move_label", b"lease", doc, "live", None, []),
        ("log_end", doc),
        ("moved_since", doc, LogPoint(0, 0), 100, False),
        ("moved_since", [doc], LogPoint(0, 0), 100, False),
    ]


def test_every_call_refuses_a_document_outside_the_prefix(client, target):
    secret, before = target.checkout("team10"), contents(target)
    theirs, mine = (
        SnapshotName("team10", secret.id),
        SnapshotName("team1/a", target.checkout("team1/a").id),
    )
    calls = calls_naming(theirs, mine, bytes.fromhex(secret.fingerprint))
    assert {call for call, *_ in calls} == wire.CALLS - {"bookmark", "save_bookmark"}
    for rights in ("write", None):
        peer = peer_of(client(rights)._service)
        for call, *arguments in calls:
            with pytest.raises(AccessError):
                getattr(peer, call)(*arguments)
    assert contents(target) == before


def test_an_id_or_a_fingerprint_alone_reaches_nothing(client, target):
    secret, peer = target.checkout("team10"), peer_of(client("write")._service)
    posing, root = SnapshotName("team1/a", secret.id), bytes.fromhex(secret.fingerprint)
    assert (peer.has([posing]), peer.roots([posing]), peer.drafted("team1/a", root)) == (
        [False],
        [],
        0,
    )
    for attempt in (
        lambda: peer.read(posing, [(0, 10)]),
        lambda: peer.receive([RecipePart("team1/a", "bytes", root, 0, [Copy(posing, 0, 10)])]),
        lambda: peer.rewrite(Rewrite("team1/a", "main", root, None, True, None, Note(), "key")),
    ):
        with pytest.raises(NotFoundError):
            attempt()


def test_content_that_only_another_prefix_has_travels_whole(client, source):
    source.put("team1/guess", SECRET)
    report = source.push(client("write"))
    assert (report.sent_bytes, report.reused_bytes) == (len(SECRET), 0)


def test_a_pull_takes_the_token_s_documents_alone(client, source, target):
    target.branch("team1").fork_many(f"b{n}" for n in range(1100))
    assert source.pull(client("read")).created == 1102
    assert source.docs() == ["team1", "team1/a"]
    peer = peer_of(client("read")._service)
    for name in OTHERS:
        assert {head.doc for head in peer.heads("", (name, ""))[0]} <= {"team1", "team1/a"}


def test_a_push_needs_write_rights_to_all_that_it_sends(client, source, target):
    before = contents(target)
    source.put("team1/new", "x")
    with pytest.raises(AccessError, match="write rights"):
        source.push(client("read"))
    source.put("team10/new", "x")
    with pytest.raises(AccessError, match="team10/new"):
        source.push(client("write"))
    assert contents(target) == before
    assert source.push(client("write"), prefix="team1/").created == 1
