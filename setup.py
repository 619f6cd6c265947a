"""Compiles the C core. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import setup

setup(
    cffi_modules=[f"{script}:builder" for script in sorted(Path("native").glob("*/build.py"))],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
