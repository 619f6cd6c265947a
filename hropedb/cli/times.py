"""Times and durations, as they are typed and shown."""

import re
from datetime import UTC, datetime, timedelta

from hropedb.errors import InvalidInputError

_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?)([wdhms])")


def parse_duration(text: str) -> timedelta:
    if text == "0":
        return timedelta(0)
    if not (found := _DURATION.fullmatch(text)):
        raise InvalidInputError(f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w")
    return timedelta(seconds=float(found[1]) * _SECONDS_IN[found[2]])


def parse_time(text: str | None) -> datetime | None:
    """A time with no zone is local."""
    if text is None:
        return None
    try:
        if _DURATION.fullmatch(text):
            return datetime.now(UTC) - parse_duration(text)
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{text!r} is not a time such as 2025-06-01 or 2025-06-01T12:00Z, or an age such as 2h"
        ) from None


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def duration(span: timedelta | None) -> str:
    if span is None:
        return "-"
    seconds = span.total_seconds()
    unit = next((unit for unit in "dhm" if seconds % _SECONDS_IN[unit] == 0), "s")
    return f"{seconds / _SECONDS_IN[unit]:.12g}{unit}"
