"""Builds hropedb.versioning._native, whose declarations are those of hdiff.h."""

import os
import re
from pathlib import Path

from cffi import FFI

folder = Path(os.path.relpath(Path(__file__).parent))

builder = FFI()
builder.cdef(re.sub(r"(?m)^#.*$", "", (folder / "hdiff.h").read_text(encoding="utf-8")))
builder.set_source(
    "hropedb.versioning._native",
    '#include "hdiff.h"',
    sources=[str(folder / "align.c")],
    depends=[str(folder / "hdiff.h")],
    include_dirs=[str(folder)],
    extra_compile_args=["-std=c11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
    py_limited_api=True,
)
