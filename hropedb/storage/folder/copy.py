"""Copies a store into a new data file, for compact and backup. The copy has no free pages."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lmdb

from hropedb.storage.folder.files import (
    DATA_FILE,
    NEW_DATA_FILE,
    copy_permissions,
    format_of,
    new_data_file,
)
from hropedb.storage.folder.tables import Tables

_STEP_BYTES = 16 << 20


def copy_store(tables: Tables, source: Path, folder: Path) -> Path:
    """Writes what a transaction sees into a new file of `folder`, for the caller to rename."""
    txn, dbs = tables.txn, tables.dbs
    path = folder / NEW_DATA_FILE
    path.unlink(missing_ok=True)
    status = (source / DATA_FILE).stat()
    try:
        with new_data_file(path, 2 * status.st_size, format_of(txn)) as (env, copy):
            copy_permissions(path, status)
            _append(env, copy.table, tables.table.scan(b""))
            _append(env, copy.packs, txn.cursor(dbs.packs).iternext())
            _append(env, copy.node_index, txn.cursor(dbs.node_index).iternext())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _append(env: "lmdb.Environment", db: Any, items: Iterable[tuple[bytes, bytes]]) -> None:
    rest, more = iter(items), True
    while more:
        with env.begin(write=True) as out:
            cursor, size, more = out.cursor(db), 0, False
            for key, value in rest:
                if not cursor.put(key, value, append=True):
                    raise lmdb.CorruptedError("keys are out of order")
                if more := (size := size + len(key) + len(value)) > _STEP_BYTES:
                    break
