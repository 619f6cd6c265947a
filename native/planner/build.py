"""Builds hropedb.planner._native, whose declarations are those of hplan.h."""

import os
import re
from pathlib import Path

from cffi import FFI

folder = Path(os.path.relpath(Path(__file__).parent))
declarations = re.sub(r"(?m)^#.*$", "", (folder / "hplan.h").read_text(encoding="utf-8"))

builder = FFI()
builder.cdef(declarations)
builder.set_source(
    "hropedb.planner._native",
    '#include "hplan.h"',
    sources=sorted(map(str, folder.glob("*.c"))),
    depends=sorted(map(str, folder.glob("*.h"))),
    include_dirs=[str(folder)],
    extra_compile_args=["-std=c11", "-O2", "-fvisibility=hidden"],
)
