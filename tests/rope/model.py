"""Plain strings, bytes and lists, as the oracle of ropes."""

from array import array

from hypothesis import strategies as st

from hropedb import Rope

UNITS = {
    "text": [None, "char", "byte", "utf16", "line"],
    "bytes": [None, "byte", "line"],
    "tokens": [None, "token", "byte"],
}
ITEMS = {
    "text": list("ab \n\r\0é€\u2028\uffff😀\U0010ffff"),
    "bytes": [bytes([byte]) for byte in (0, 10, 97, 0x80, 0xF0, 0xFF)],
    "tokens": [[token] for token in (0, 1, 10, 256, 50256, 2**32 - 1)],
}


def join(kind, parts):
    if kind == "tokens":
        return [token for part in parts for token in part]
    return ("" if kind == "text" else b"").join(parts)


def as_bytes(content):
    if isinstance(content, list):
        return array("I", content).tobytes()
    return content.encode() if isinstance(content, str) else content


def content(kind, rng, size):
    """Random stretches and periodic ones, of up to about `size` items."""
    parts = []
    for _ in range(rng.randrange(4)):
        length = rng.choice([1, 5, size // 20, size // 2])
        period = rng.choice([1, 2, 7, 64, length]) or 1
        cycle = rng.choices(ITEMS[kind], k=period)
        parts += (cycle * (length // period + 1))[:length]
    return join(kind, parts)


def boundaries(content, unit):
    """Maps each valid offset in `unit` to an index of `content`."""
    if unit == "line":
        ends = [i + 1 for i, item in enumerate(content) if item in ("\n", 10)]
        return dict(enumerate(sorted({0, *ends, len(content)})))
    offsets, at = {0: 0}, 0
    for index in range(len(content)):
        if unit == "byte":
            at += len(as_bytes(content[index : index + 1]))
        else:
            at += 1 + (unit == "utf16" and content[index] > "\uffff")
        offsets[at] = index + 1
    return offsets


def lcp(a, b, unit):
    common = next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
    if unit == "line" and a != b:
        return sum(item in ("\n", 10) for item in a[:common])
    return max(boundaries(a[:common], unit))


def assert_is(rope, content):
    assert rope.read() == content
    assert len(rope) == len(content)
    assert rope.fingerprint == Rope(content).fingerprint


kinds = st.sampled_from(list(UNITS))
seeds = st.integers(0, 2**32)
