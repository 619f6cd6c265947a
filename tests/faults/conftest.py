import pytest

from tests.faults.support import Clock, shrink_steps


@pytest.fixture
def small_steps(monkeypatch):
    shrink_steps(monkeypatch.setattr)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("hropedb.storage.records.time", clock := Clock())
    return clock
