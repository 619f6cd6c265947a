"""Plain ways to do what diff, merge and match do."""

import re


def apply(content, edits, unit=None):
    """Applies edits to a str, bytes or list, counting in `unit`. Splitting a character raises."""
    for offset, delete, insert in edits:
        if unit == "line":
            pattern = r"[^\n]*\n|[^\n]+"
            lines = re.findall(pattern if isinstance(content, str) else pattern.encode(), content)
            assert offset + delete <= len(lines)
            content = content[:0].join([*lines[:offset], insert, *lines[offset + delete :]])
        elif unit in ("byte", "utf16") and isinstance(content, str):
            encoding, width = ("utf-8", 1) if unit == "byte" else ("utf-16-le", 2)
            data = content.encode(encoding)
            before, after = data[: offset * width], data[(offset + delete) * width :]
            content = before.decode(encoding) + insert + after.decode(encoding)
        else:
            width = 4 if unit == "byte" and isinstance(content, list) else 1
            assert offset % width == delete % width == 0
            assert offset + delete <= len(content) * width
            content = content[: offset // width] + insert + content[(offset + delete) // width :]
    return content


def size(edits):
    return sum(delete + len(insert) for _, delete, insert in edits)


def distance(a, b):
    """The fewest lines to delete and insert, by the bit-parallel LCS."""
    a, b = a.splitlines(), b.splitlines()
    row = full = (1 << len(a)) - 1
    for line in b:
        matches = row & sum(1 << at for at, other in enumerate(a) if other == line)
        row = ((row + matches) | (row - matches)) & full
    return len(b) - len(a) + 2 * row.bit_count()


def has_each_change_once(base, ours, theirs, merged):
    """A doubled change is a detour between the sides, and a lost one between base and result."""
    return all(
        distance(start, middle) + distance(middle, end) == distance(start, end)
        for start, middle, end in [
            (ours, merged, theirs),
            (base, ours, merged),
            (base, theirs, merged),
        ]
    )


def lcp(a, b):
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[:middle] == b[:middle] else (low, middle - 1)
    return low


def best_match(heads, content):
    """`heads` maps (doc, branch) to content. Gives (doc, branch, length), or None."""
    ranked = [(-lcp(held, content), held, *place) for place, held in heads.items()]
    if not ranked:
        return None
    length, _, doc, branch = min(ranked)
    return doc, branch, -length
