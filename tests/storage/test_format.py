import json
import random

import hropedb
from bench import corpus
from hropedb.storage.folder.environment import Environment
from tests import reference
from tests.rope.model import as_bytes


def test_a_reader_written_from_the_format_page_reads_everything(folder, monkeypatch):
    monkeypatch.setattr(Environment, "fold_journal", lambda _: None)  # to read a journal too
    rng, written = random.Random(0), []
    with hropedb.connect(folder) as db:
        text = db.create("é" * 300, corpus.prose(400_000) + "😀")
        written += [text.head, db.put("bytes", rng.randbytes(300_000)), db.put("ids", range(9000))]
        for step in range(400):
            written.append(text.edit([(rng.randrange(400_000), 3, "é\n")], meta={"step": step}))
        text.fork("draft").delete()
        text.tag("v1", at=written[5], author="me")
        db.put("deleted", "")
        db.delete("deleted")
        written = written[:3] + written[3::40]
        expected = [(s, as_bytes(s.read())) for s in written]
        head, moves = text.head, list(db.changes())

    store = reference.Store(folder)
    assert store.loose_nodes and store.packed_nodes
    assert set(store.documents) == {"é" * 300, "bytes", "ids"}
    assert store.refs(head.doc) == {"main": (head.id, False), "v1": (moves[5].snapshot, True)}
    for snapshot, content in expected:
        record = store.snapshots(snapshot.doc)[snapshot.id]
        assert store.content(record["root"]) == content
        assert reference.KINDS[record["kind"]] == snapshot.kind
        assert (record["length"], record["size"]) == (snapshot.length, len(content))
        assert tuple(parent.hex() for parent in record["parents"]) == snapshot.parents
        assert json.loads(record["meta"] or "{}") == snapshot.meta
    assert [(entry[0], entry[2]) for entry in store.log()] == [(m.position, m.ref) for m in moves]
