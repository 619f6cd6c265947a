"""Makes the sample stores of a new format: `python -m tests.release.stores`.

Those of earlier formats are never made again. It needs pg_dump, PostgreSQL and a bucket.
"""

import gzip
import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import hropedb
from hropedb.storage.postgres.objects.bucket import Bucket
from hropedb.storage.records import FORMAT_VERSION
from tests.backends import bucket, postgres

HERE = Path(__file__).parent
FILES = ("data.mdb", "data.journal", "catalog.sqlite")
TEXT = "".join(f"line {number} é😀\n" for number in range(6000))
BYTES = bytes(number * number % 251 for number in range(20_000))
TOKENS = [number * 7919 % 50_257 for number in range(3000)]
MESSAGES = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": None, "b": [1.5]}]
ATTRS = {"title": "Refund é", "stars": [1, None]}
LONG_NAME = "long/" + "é" * 400
RULE = {"keep_last": 50, "undo_window": timedelta(days=365_000)}


def fill(db):
    """Returns the id of each snapshot, by a label."""
    main = db.create("notes/text", TEXT, author="Zoë", message="first", meta={"step": 1})
    made = {"base": main.head, "bytes": db.put("bytes", BYTES), "tokens": db.put("tokens", TOKENS)}
    draft = main.fork("draft")
    made["theirs"] = draft.replace("line 10 ", "LINE 10 ")
    main.tag("v1")
    db.set_retention("notes/", **RULE)
    db.gc()  # what came before is packed, and what follows stays loose
    made["ours"] = main.replace("line 5000 ", "LINE 5000 ")
    made["merge"] = main.merge(draft)
    made["chat"] = db.chat("runs/1").append(MESSAGES)
    made["long"] = db.put(LONG_NAME, "")
    draft.delete()
    db.label("notes/text", "live", at="v1", author="Zoë")
    db.label("notes/text", "live")
    db.protect_label("live", prefix="notes/")
    db.set_attrs("runs/1", ATTRS)
    db.put("erased", "")
    db.erase("erased")
    list(db.snapshots())
    return {label: snapshot.id for label, snapshot in made.items()}


def dump(url):
    """SQL that names no schema, and needs no psql."""
    schema = url.rpartition("%3D")[2]
    command = ["pg_dump", "--no-owner", "--no-acl", "--inserts", "--schema", schema, url]
    script = subprocess.check_output(command, text=True).replace(f"{schema}.", "")
    return re.sub(r"(?m)^(--|\\|SET |CREATE SCHEMA |SELECT pg_catalog.set_config).*\n", "", script)


def with_bucket():
    """The ids, and the files: a dump, and each object by its name."""
    place = Bucket(bucket.new_prefix(), 60)
    with postgres.empty_store(None) as url:
        with hropedb.connect(url) as db:
            ids = fill(db)
        bucket.attach(url, place.url)
        objects = {name: place.get(name).hex() for page in place.pages("") for name in page}
        return ids, {"bucket.sql": dump(url).encode(), "objects.json": json.dumps(objects).encode()}


def main():
    target, ids = HERE / f"format-{FORMAT_VERSION}", {}
    target.mkdir()
    with TemporaryDirectory() as folder, postgres.empty_store(None) as url:
        for backend, location in (("folder", folder), ("postgres", url)):
            with hropedb.connect(location) as db:
                ids[backend] = fill(db)
        files = {name: Path(folder, name).read_bytes() for name in FILES}
        files["postgres.sql"] = dump(url).encode()
    ids["bucket"], more = with_bucket()
    for name, content in (files | more).items():
        (target / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
    (target / "ids.json").write_text(json.dumps(ids, indent=1) + "\n")


if __name__ == "__main__":
    main()
