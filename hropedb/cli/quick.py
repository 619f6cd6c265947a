"""A plain `cat`, without Typer, which takes longer to load than all the rest."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing

from hropedb import Snapshot, connect
from hropedb.rope.content import Unit, decode, whole_items

DEFAULT_STORE = ".hropedb"
STORE_VARIABLE, TOKEN_VARIABLE = "HROPEDB_STORE", "HROPEDB_TOKEN"


def token_lines(tokens: Iterable[int]) -> bytes:
    """Tokens are shown one a line, so that tools for lines work on them."""
    return b"".join([b"%d\n" % token for token in tokens])


def print_content(
    snapshot: Snapshot,
    start: int = 0,
    stop: int | None = None,
    unit: Unit | None = None,
    raw: bool = False,
) -> None:
    with closing(snapshot.stream(start, stop, unit=unit)) as chunks:
        if raw or snapshot.kind != "tokens":
            sys.stdout.buffer.writelines(chunks)
            return
        pending = b""
        for chunk in chunks:
            whole = whole_items(pending := pending + chunk, "tokens")
            sys.stdout.buffer.write(token_lines(decode(pending[:whole], "tokens")))
            pending = pending[whole:]


def try_cat(words: Sequence[str]) -> bool:
    """Runs `[--store STORE] cat DOC [--at REF]`. False, having done nothing, for anything else."""
    store = os.environ.get(STORE_VARIABLE) or DEFAULT_STORE
    if len(words) > 2 and words[0] == "--store":
        _, store, *words = words
    match words:
        case ["cat", doc]:
            ref = "main"
        case ["cat", doc, "--at", ref] if "~" not in ref:
            pass
        case _:
            return False
    if doc.startswith("-"):
        return False
    with connect(store, token=os.environ.get(TOKEN_VARIABLE) or None, create=False) as db:
        print_content(db.checkout(doc, ref))
    return True
