"""Large content in bounded heap. HROPEDB_LARGE_MB sets how large."""

import json
import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEGABYTES = int(os.environ.get("HROPEDB_LARGE_MB", "256"))
PROGRAM = """
import hashlib, json, random, re, sys, threading, time
import hropedb

peaks, phase = {}, "in"

def watch():
    while True:
        with open("/proc/self/status") as status:
            heap = int(re.search(r"RssAnon:\\s*(\\d+)", status.read())[1]) * 1024 // 10**6
        peaks[phase] = max(heap, peaks.get(phase, 0))
        time.sleep(0.002)

class File:
    left, digest, chance = int(sys.argv[2]), hashlib.sha256(), random.Random(0)

    def read(self, size):
        self.left -= 1
        self.digest.update(piece := self.chance.randbytes(1 << 20) if self.left >= 0 else b"")
        return piece

threading.Thread(target=watch, daemon=True).start()
with hropedb.connect(sys.argv[1]) as db:
    db.put("large", File())
    phase, digest = "out", hashlib.sha256()
    for piece in db.checkout("large").stream():
        digest.update(piece)
    assert digest.digest() == File.digest.digest()
with hropedb.connect(sys.argv[1]) as db:
    phase = "gc"
    db.branch("large").edit([(10**6, 10**6, b"")])
    db.set_retention(keep_last=1)
    assert db.gc().freed_bytes > 10**6
print(json.dumps(peaks))
"""


def test_a_large_file_goes_in_and_out_and_is_collected_in_200_mb_of_heap(folder):
    try:
        output = subprocess.check_output([sys.executable, "-c", PROGRAM, folder, str(MEGABYTES)])
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print(peaks := json.loads(output))
    assert peaks.keys() == {"in", "out", "gc"}
    assert max(peaks.values()) < 200
