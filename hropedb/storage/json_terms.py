"""Terms: hashes of the members of a JSON object, by which an index finds objects that have one."""

import json
from hashlib import blake2b
from typing import Any


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


_decode = json.JSONDecoder(parse_float=_number).decode
_encode = json.JSONEncoder(sort_keys=True).encode


def json_terms(text: str | None) -> list[bytes]:
    """8 bytes for each key and its value. Equal JSON has equal terms: 1.0 is 1, and is not true."""
    items: dict[str, Any] = _decode(text) if text else {}
    return [blake2b(_encode(item).encode(), digest_size=8).digest() for item in items.items()]
