"""What a store takes on disk, for tests and benchmarks."""

from pathlib import Path

import hropedb


def folder_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


class Footprint:
    """The whole folder with its catalog caught up, less what it took when it was empty."""

    def __init__(self, folder):
        self._folder, self._empty_bytes = folder, 0
        self._empty_bytes = self.compacted()

    def as_written(self):
        with hropedb.connect(self._folder) as db:
            list(db.snapshots(limit=1))
        return folder_bytes(self._folder) - self._empty_bytes

    def compacted(self):
        with hropedb.connect(self._folder) as db:
            db.gc()
            db.compact()
        return self.as_written()
