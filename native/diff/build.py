"""Builds hropedb.versioning._native, whose declarations are those of hdiff.h and hsearch.h."""

import os
import re
from pathlib import Path

from cffi import FFI

native = Path(os.path.relpath(Path(__file__).parents[1]))
headers = [native / "diff/hdiff.h", native / "search/hsearch.h"]

builder = FFI()
for header in headers:
    builder.cdef(re.sub(r"(?m)^#.*$", "", header.read_text(encoding="utf-8")))
builder.set_source(
    "hropedb.versioning._native",
    "\n".join(f'#include "{header.name}"' for header in headers),
    sources=[str(native / "diff/align.c"), str(native / "search/said.c")],
    depends=list(map(str, headers)),
    include_dirs=[str(header.parent) for header in headers],
    extra_compile_args=["-std=c11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
    py_limited_api=True,
)
