"""The system calls that a store makes on macOS, checked against the layout in its headers."""

import ctypes
import errno
import fcntl
import os

import pytest

import hropedb
from hropedb.storage.folder import system

F_FULLFSYNC = 51


class DarwinFlock(ctypes.Structure):
    _fields_ = (
        ("l_start", ctypes.c_int64),
        ("l_len", ctypes.c_int64),
        ("l_pid", ctypes.c_int32),
        ("l_type", ctypes.c_int16),
        ("l_whence", ctypes.c_int16),
    )


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(system, "IS_MACOS", True)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "F_OFD_SETLK", 90, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, *call: made.append(call))
    monkeypatch.setattr(os, "fsync", lambda _: made.append(("fsync",)))
    monkeypatch.delattr(os, "fdatasync", raising=False)
    return made


def test_the_lock_has_its_layout_and_every_sync_is_a_full_one(folder, calls):
    with hropedb.connect(folder) as db:
        db.put("a", "text")
        db.compact()
    locks = [DarwinFlock.from_buffer_copy(call[1]) for call in calls if call[0] == 90]
    assert {(f.l_start, f.l_len, f.l_pid, f.l_type) for f in locks} == {(0, 1, 0, fcntl.F_RDLCK)}
    assert {call[0] for call in calls} == {90, F_FULLFSYNC}


def test_only_a_file_system_without_full_syncs_gets_a_plain_one(tmp_path, calls, monkeypatch):
    def fail(*_):
        raise OSError(codes.pop(), "")

    codes = [errno.EIO, errno.ENOTSUP]
    monkeypatch.setattr(fcntl, "fcntl", fail)
    system.sync_path(tmp_path)
    with pytest.raises(OSError, match=f"Errno {errno.EIO}"):
        system.sync_path(tmp_path)
    assert calls == [("fsync",)]
