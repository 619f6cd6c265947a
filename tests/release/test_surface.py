from tests.release import surface


def test_nothing_public_has_disappeared():
    assert sorted(surface.listed() - surface.current()) == []


def test_everything_public_is_listed():
    """What is listed stays for good. If that is meant, run `python -m tests.release.surface`."""
    assert sorted(surface.current() - surface.listed()) == []
