import pytest

from tests.gateway.workers import opened


@pytest.fixture
def store(folder):
    with opened(folder) as store:
        yield store
