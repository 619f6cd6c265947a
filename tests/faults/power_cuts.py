"""A power cut beside another failure: each write or sync fails or kills, and then the power goes.

Runs in a process of its own, with failing_io.c preloaded. Among the sequences that it covers:

- the journal's sync fails, and the write is withdrawn;
- a writer dies with its entry unsynced, or after a sync that failed, and a reader then sees it;
- LMDB's header reaches the disk, though its write fails, and LMDB puts the old one back;
- compact dies after renaming the data file, and before it syncs the folder.
"""

import ctypes
import fcntl
import json
import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import hropedb
from tests.faults.support import child, contents, in_child, noise, shrink_steps, sound_contents
from tests.faults.sweeps import Writes, count_failures

SECTOR = 512
NAMES = ("data.mdb", "data.journal")
ONCE, FROM_THEN_ON, AFTER_TAKING_EFFECT, BY_DYING = range(4)
OBSERVER = ctypes.CFUNCTYPE(
    None, ctypes.c_bool, ctypes.c_int, ctypes.c_long, ctypes.c_long, ctypes.c_bool
)

OPERATIONS = {
    "journal entry": lambda db: db.append("a", noise(1500, 1)),
    "fold": lambda db: db.append("a", noise(9000, 2)),
    "compact": lambda db: db._service.backend.compact(),
}


class Disk:
    """What a store's files would hold after a power cut, kept in files that outlive a kill.

    A write counts once it is synced. After a sync that fails, Linux takes the pages for clean, so
    the journal's are lost unless they are written again.
    """

    def __init__(self, store, state):
        self.store, self.state = store, state
        state.mkdir()
        self._note_names()
        for name in NAMES:
            self._image(store / name).write_bytes((store / name).read_bytes())

    def watch(self):
        self._callback = OBSERVER(self._observe)
        ctypes.CDLL(None).observe_io(self._callback)

    def _image(self, path):
        """A link keeps the inode's number from being used again."""
        image = self.state / str(path.stat().st_ino)
        if not image.exists():
            image.with_suffix(".link").hardlink_to(path)
            image.touch()
        return image

    def _note_names(self):
        names = {name: self._image(self.store / name).name for name in NAMES}
        (self.state / "names").write_text(json.dumps(names))

    def _observe(self, is_sync, descriptor, offset, size, took_effect):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        if path == self.store and took_effect:
            self._note_names()
        if path.parent != self.store or not path.name.startswith("data."):
            return
        image, new = self._image(path), path.read_bytes()
        old, notes = image.read_bytes().ljust(len(new), b"\0"), image.with_suffix(".lost")
        lost = set(json.loads(notes.read_text()) if notes.exists() else ())
        if is_sync and took_effect:
            image.write_bytes(overlay(new, old, lost))
        elif is_sync and path.name == "data.journal":
            lost |= differing_sectors(new, old)
        elif took_effect:
            lost -= (written := set(range(offset // SECTOR, (offset + size - 1) // SECTOR + 1)))
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC:
                image.write_bytes(overlay(old, new, written))
        notes.write_text(json.dumps(list(lost)))

    def cut(self):
        """The files, if nothing unsynced reached the disk, or if the journal's first sector did."""
        names = json.loads((self.state / "names").read_text())
        data, journal = ((self.state / names[name]).read_bytes() for name in NAMES)
        first_sector = overlay(journal, (self.store / NAMES[1]).read_bytes(), [0])
        return {(data, journal), (data, first_sector)}


def differing_sectors(a, b):
    return {at // SECTOR for at in range(0, len(a), SECTOR) if a[at:][:SECTOR] != b[at:][:SECTOR]}


def overlay(base, other, sectors):
    result = bytearray(base)
    for at in (SECTOR * sector for sector in sectors):
        piece = other[at : min(at + SECTOR, len(base))]
        result[at : at + len(piece)] = piece
    return bytes(result)


def check_survives(disk, seen, folder):
    for files in disk.cut():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, content in zip(NAMES, files, strict=True):
            (folder / name).write_bytes(content)
        assert sound_contents(folder) == seen


def attempt(root, operation, manner, nth):
    for name in ("store", "state"):
        shutil.rmtree(root / name, ignore_errors=True)
    disk = Disk(shutil.copytree(root / "template", root / "store"), root / "state")
    fault = Writes(manner)

    def fail(pipe):
        disk.watch()
        db = hropedb.connect(disk.store)
        db.append("a", noise(700))
        before, is_refused = contents(db), False
        fault.arm(nth)
        try:
            operation(db)
        except hropedb.UnavailableError as error:
            is_refused = "may have landed" not in str(error)
        pipe.send((fault.disarm(), before if is_refused else None))
        os._exit(0)

    def look(write):
        disk.watch()
        db = hropedb.connect(disk.store)
        if write:
            db.append("b", "after")
        return contents(db)  # and the process ends without closing the store

    with child(fail) as running:
        has_failed, refused_at = (True, None) if running.end() == -9 else running.receive()
    if refused_at:  # a write that was refused must never land
        check_survives(disk, refused_at, root / "after")
    for write in (False, True):
        check_survives(disk, in_child(partial(look, write)), root / "after")
    return has_failed


def run(_, root):
    """Returns how many steps of each operation were made to fail."""
    shrink_steps()
    with hropedb.connect(root / "template") as db:
        db.put("a", noise(3000))
    counts = Counter()
    for name, operation in OPERATIONS.items():
        for manner in (ONCE, FROM_THEN_ON, AFTER_TAKING_EFFECT, BY_DYING):
            counts[name] += count_failures(
                partial(attempt, root, operation, manner), (name, manner)
            )
    return counts
