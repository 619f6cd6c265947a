"""The points of a prompt at which a hosted cache's entry could end, and writing marks there.

An entry ends with a block. So that one can end inside a long text, that text is *cut* into blocks,
at line ends that depend only on the text before them.
"""

from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from hropedb.gateway.optimize.draft import packed
from hropedb.gateway.optimize.prefix_odds import KEY_BYTES
from hropedb.traffic.billing import CHARACTERS_PER_TOKEN
from hropedb.traffic.request import Json, JsonPath, Part, Request, value_at

_CUT_CHARACTERS = 512  # the least between two cuts


class Point(NamedTuple):
    """`key` stands for the prefix that ends here: at `cut` in the text of `part`, or at its end."""

    key: bytes
    tokens: float
    part: Part
    cut: int | None
    is_markable: bool = True


def points_of(request: Request, seed: str, may_cut: bool) -> list[Point]:
    """The last is the end of the prompt, even if it can take no mark. Costs one hash of it."""
    hasher = blake2b(seed.encode(), digest_size=KEY_BYTES)
    points, length, section = [], 0, "tools"
    for at, part in enumerate(parts := request.parts):
        if part.section != section:
            section = part.section
            hasher.update(repr([s for s in request.settings if s.section != "tools"]).encode())
        hasher.update(packed((part.turn, part.role)))
        is_markable = _is_markable(request, part)
        if isinstance(part.value, str):
            text, start = part.text, 0
            if may_cut and is_markable and len(text) > _CUT_CHARACTERS:
                for cut in _cuts(text) if _is_plain(request, part) else ():
                    hasher.update(text[start:cut].encode(errors="surrogatepass"))
                    points.append(Point(hasher.digest(), _tokens(length + cut), part, start := cut))
            hasher.update(text[start:].encode(errors="surrogatepass") + b"\xfe")
            length += len(text)
        else:
            hasher.update(data := packed(part.value))
            length += 0 if part.kind == "media" else len(data)
        is_last = at + 1 == len(parts)
        if is_last or (is_markable and part.block != parts[at + 1].block):
            points.append(Point(hasher.digest(), _tokens(length), part, None, is_markable))
    return points


def with_marks(
    request: Request, cuts: Sequence[Point], marks: Collection[Point], mark: Json
) -> dict[JsonPath, Any]:
    """The changes to the body that cut its texts, and add the fields of `mark` at `marks`."""
    marked = {(point.part.path, point.cut) for point in marks}
    ends: dict[JsonPath, list[int | None]] = {point.part.path: [] for point in [*cuts, *marks]}
    for point in cuts:
        ends[point.part.path].append(point.cut)
    changes: dict[JsonPath, Any] = {}
    for part in reversed(request.parts):  # so that a block keeps its index until it is replaced
        if part.path not in ends:
            continue
        block = value_at(request.body, part.block)
        if isinstance(block, str):
            block = {"type": "input_text" if request.api == "responses" else "text", "text": block}
        blocks, start = [], 0
        for end in (*ends[part.path], None):
            piece = block | {"text": part.value[start:end]} if ends[part.path] else block
            blocks.append(piece | mark if (part.path, end) in marked else piece)
            start = end or 0
        if isinstance(index := part.block[-1], int):
            holder = part.block[:-1]
            changes.setdefault(holder, list(value_at(request.body, holder)))[index : index + 1] = (
                blocks
            )
        else:
            changes[part.block] = blocks
    return changes


def _tokens(characters: int) -> float:
    return characters / CHARACTERS_PER_TOKEN


def _is_markable(request: Request, part: Part) -> bool:
    is_text = isinstance(part.value, str)
    if part.kind in ("thinking", "other") or (is_text and (not part.value or part.value.isspace())):
        return False
    if request.api == "messages":
        return not (part.kind == "tool" and part.value.get("defer_loading"))
    if request.api == "chat":
        return is_text and part.role != "function"
    return part.kind == "text" and part.role != "assistant" and len(part.path) > 1


def _is_plain(request: Request, part: Part) -> bool:
    """Whether it is a text of the system or the user, in a block that has nothing else."""
    block = value_at(request.body, part.block)
    is_bare = isinstance(block, str) or block.keys() <= {"type", "text"}
    return is_bare and part.kind == "text" and part.role != "assistant" and part.text == part.value


def _cuts(text: str) -> Iterator[int]:
    """No piece is blank, which Anthropic refuses."""
    last, end = 0, len(text.rstrip())
    position = _CUT_CHARACTERS
    while 0 < (cut := text.find("\n", position, end) + 1) < end:
        if not text[last:cut].isspace():
            yield (last := cut)
        position = cut + _CUT_CHARACTERS
