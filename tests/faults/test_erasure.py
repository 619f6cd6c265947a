"""After a purge, gc and compact, nothing of a document is in any file."""

import base64
from contextlib import suppress
from datetime import timedelta

import lmdb
import pytest
import zstandard

import hropedb
from bench.corpus import prose
from tests.faults.support import noise, sound_contents

PARTS = ["content", "edit", "upload", "name", "branch", "tag", "author", "message", "meta", "key"]
PARTS += ["attribute", "value", "label"]
SECRETS = {part: base64.b32encode(noise(15, part)).decode() for part in PARTS}


def found_in(folder):
    """The secrets in the files as they are, and in every zstd frame that they hold."""
    texts = [path.read_bytes() for path in folder.iterdir()]
    with lmdb.open(str(folder), max_dbs=3) as env:
        packs = env.open_db(b"packs", create=False)
        with env.begin(packs) as txn:
            for _, blob in txn.cursor():
                with suppress(zstandard.ZstdError):
                    texts.append(zstandard.decompress(blob[5:]))
    return {part for part, secret in SECRETS.items() if any(secret.encode() in t for t in texts)}


def test_a_retry_after_a_purge_does_not_write_twice_to_the_other_documents(db):
    def write():
        with db.transaction(idempotency_key="once") as tx:
            tx.append("purged", "x")
            tx.append("kept", "y")

    write()
    db.delete("purged", purge=True)
    with pytest.raises(hropedb.ConflictError, match="purge"):
        write()
    assert (db.docs(), db.branch("kept").read()) == (["kept"], "y")


@pytest.mark.parametrize("form", ["loose", "packed", "collected"])
@pytest.mark.parametrize("removal", ["purge", "delete, then erase", "undo window"])
def test_purged_text_is_in_no_file(folder, request, form, removal):
    if form == "packed":
        request.getfixturevalue("small_steps")
    name, shared = f"people/{SECRETS['name']}", prose(20_000)
    note = {part: SECRETS[part] for part in ("author", "message")} | {
        "meta": {"a": SECRETS["meta"]}
    }
    with hropedb.connect(folder) as db:
        db.put("kept", shared)
        main = db.create(name, SECRETS["content"] + shared, idempotency_key=SECRETS["key"], **note)
        draft = main.fork(SECRETS["branch"], **note)
        draft.edit([(9000, 0, SECRETS["edit"])], **note)
        draft.append(prose(300_000, 1) + SECRETS["upload"])
        draft.tag(SECRETS["tag"], **note)
        draft.reset("main", **note)
        db.set_attrs(name, {SECRETS["attribute"]: SECRETS["value"]}, **note)
        if removal != "undo window":  # which ends no label
            db.label(name, SECRETS["label"], **note)
        db.append("kept", "!")
        if form == "collected":
            db.gc()
        assert len(list(db.snapshots(author=SECRETS["author"]))) == 2
    assert found_in(folder) >= set(PARTS) - {"key", "label"}
    with hropedb.connect(folder) as db:
        if removal != "purge":
            db.delete(name, **note)
        if removal == "undo window":
            db.set_retention(undo_window=timedelta(0))
        elif removal == "purge":
            db.delete(name, purge=True, **note)
        else:
            db.erase("people")
        db.gc()
        db.compact()
    assert found_in(folder) == set()
    assert sound_contents(folder) == {("kept", "main"): [(None, shared + "!"), (None, shared)]}
