"""Times as a store keeps them (microseconds since 1970), as users give them, and as text."""

from datetime import UTC, datetime, timedelta
from typing import Any

from hropedb.errors import InvalidInputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_US, _LAST_US = -62_135_596_800_000_000, 253_402_300_799_999_999


def to_microseconds(time: Any, what: str) -> int | None:
    if time is None:
        return None
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInputError(f"{what} must be a datetime with a time zone")
    return (time - _EPOCH) // timedelta(microseconds=1)


def to_datetime(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def encode_time(time_us: int | None) -> str | None:
    if time_us is None:
        return None
    time = to_datetime(min(max(time_us, _FIRST_US), _LAST_US))
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def decode_time(text: str | None, what: str = "the time") -> Any:
    try:
        return None if text is None else to_microseconds(datetime.fromisoformat(text), what)
    except ValueError:
        raise InvalidInputError(
            f"{what} must be a time with a zone, such as 2026-01-31T12:00:00Z"
        ) from None
