"""Data and services that a user's machine may lack. Tests skip without them, but never in CI."""

import os
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def setting(name, what):
    return os.environ.get(name) or missing(f"set {name} to {what}")


def data(relative):
    return Path(setting("HROPEDB_DATA", "the folder of real data")) / relative
