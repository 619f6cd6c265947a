from itertools import filterfalse

import pytest

from tests.release import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_public_has_disappeared(current):
    assert sorted(set(filterfalse(surface.needs_engine, surface.listed())) - current) == []


def test_everything_public_is_listed(current):
    """What is listed stays for good. If that is meant, run `python -m tests.release.surface`."""
    assert sorted(current - surface.listed()) == []


@pytest.mark.slow
def test_the_commands_that_need_an_engine_print_the_listed_keys():
    assert surface.current_with_engine() == set(filter(surface.needs_engine, surface.listed()))
