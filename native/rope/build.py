"""The cffi module of the rope. setup.py compiles `builder`; tests compile variants of it."""

from pathlib import Path

from cffi import FFI

HERE = Path("native/rope")
FETCH = 'extern "Python" bool fetch_nodes(void *, const uint8_t *, size_t, hrope **);'
FAULTS = "uint64_t hrope_fail_allocation(uint64_t nth);"


def configure(module: str, *macros: str, folder: Path = HERE) -> FFI:
    header = (folder / "rope.h").read_text()
    bindings = header[header.index("/* BEGIN BINDINGS") : header.index("/* END BINDINGS")]
    ffi = FFI()
    ffi.cdef(bindings + FETCH + (FAULTS if "HROPE_FAULTS" in macros else ""))
    ffi.set_source(
        module,
        '#include "rope.h"',
        sources=sorted(map(str, folder.glob("*.c"))),
        depends=sorted(map(str, folder.glob("*.h"))),
        include_dirs=[str(folder)],
        define_macros=[(macro, None) for macro in macros],
        extra_compile_args=["-std=c11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden"],
        py_limited_api=True,
    )
    return ffi


builder = configure("hropedb.rope._native")
