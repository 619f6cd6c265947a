"""Finds the retrieved passages in the text of a message, and says whether they may be moved.

Boundaries come from an operator's pattern, from repeated tags, from the shapes that LlamaIndex and
LangChain write, or from known texts. None is guessed: a blank line alone is no boundary, since
half of all real passages hold one.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from hropedb.limits import CHUNKS_PER_REQUEST
from hropedb.traffic.known_texts import KnownTexts

Span = tuple[int, int]

_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]{0,63})(?:\s[^<>]{0,4096})?(?<!/)>")
_MENTIONED = re.compile(r"(?:</[\w:.-]+>)?[`\"']? (?:XML )?(?:tags?|elements?|blocks?)\b")
_PASSAGE_TAG = re.compile(
    r"(?:.*[_:.-]|search|retrieved)?(?:doc|document|passage|source|context|chunk|ref|reference"
    r"|result|hit|snippet|excerpt|extract|article|evidence|memory|knowledge|kb|file)s?(?:[_:.-].*)?",
    re.IGNORECASE,
)
_NOT_PASSAGE_TAG = re.compile(r"tool|function|command", re.IGNORECASE)
_MOST_TAG_NAMES = 16
_DASHES = re.compile(r"\n-{20,21}(?=\n|\Z)")
_CITATION_DASHES = "\n------\n"
_EQUALS = "\n=========\n"
_METADATA = re.compile(r"(?:[^\W\d][\w .-]{0,63}: .*\n)+\n")
_SOURCED_END = re.compile(r"\nSource: .*(?=\n\nContent: |\Z)")
_FIRST_NUMBER = re.compile(r"[01](?<![\d.,].)(?!\d|[.,]\d)")
_ID_ATTRIBUTE = re.compile(r"(?:id|index)=[\"']?\Z")
_NUMBER = re.compile(r"\d{1,9}")
_ITEM = r"(?:doc|document|passage|source|snippet|excerpt|chunk|file|context)"
_BY_POSITION = re.compile(
    rf"\[\^?[01n]\]|\b(?:{_ITEM} (?:#?\d|number|index|position)"
    rf"|(?:first|second|third|last) {_ITEM}\b"
    rf"|cit(?:e|ing|ation)[^.\n]{{0,60}}\b(?:number|index|position)|chronological)"
)
_QUESTION = re.compile(
    r"^(?:user )?(?:question|query):\s*(.*?)\s*(?:^[\w ]{0,20}(?:answer|context):|^[-=]{3}|\0|\Z)"
    r"|<(?:user_)?(?:question|query)>\s*(.*?)\s*</",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_CLOSING = re.compile(r"(?:\s*(?:</[\w:.-]+>|[-=]{3,}))*")


class Passages(NamedTuple):
    """Neighbouring passages, each with its tags, metadata and label, as ranges of characters.

    They are not `is_movable` if they are numbered by position, or if only the place of the whole
    list is certain. Otherwise nothing but a separator lies between them.
    """

    spans: Sequence[Span]
    is_movable: bool = True

    @property
    def start(self) -> int:
        return self.spans[0][0]

    @property
    def stop(self) -> int:
        return self.spans[-1][1]


class PassageFinder:
    """`known` holds the texts of a corpus, and each match of `pattern` is one passage."""

    def __init__(
        self, known: KnownTexts | None = None, pattern: re.Pattern[str] | None = None
    ) -> None:
        self.known = KnownTexts() if known is None else known
        self._pattern = pattern

    def may_hold_several(self, text: str) -> bool:
        """False for most short questions, at the cost of a look for two characters."""
        return self._pattern is not None or "\n" in text or "<" in text

    def find(self, text: str) -> Passages | None:
        """The list of passages in `text`, or None. Of several, the outermost. Takes linear time."""
        matches = self._pattern.finditer(text) if self._pattern else ()
        if spans := [match.span() for match in matches if match[0].strip()]:
            found = _listed(text, spans)
        elif candidates := [*_tagged(text), *_framed(text), *_recognised(text, self.known)]:
            inner = (a for a in candidates if not any(_wraps(text, a, b) for b in candidates))
            found = max(inner, key=_preference)
        else:
            return None
        if found.is_movable and (
            len(found.spans) > CHUNKS_PER_REQUEST.most
            or _is_numbered([text[start:stop] for start, stop in found.spans])
        ):
            return found._replace(is_movable=False)
        return found


def refers_by_position(text: str) -> bool:
    """Whether instructions or a question name passages by their place, as in "cite like [1]"."""
    return _BY_POSITION.search(text.lower()) is not None


def question_of(text: str, passages: Passages | None) -> str:
    """What the user asked, without the passages and the wording that a framework puts around them.

    An application that retrieves on every turn keeps only this in its history.
    """
    if passages is None:
        return text.strip()
    before, after = text[: passages.start], text[passages.stop :]
    if labelled := _QUESTION.findall(f"{before}\0\n{after}"):
        return "".join(labelled[-1])
    closing = _CLOSING.match(after)
    return after[closing.end() if closing else 0 :].strip() or before.strip()


def _preference(found: Passages) -> tuple[bool, bool, int]:
    return len(found.spans) > 1 and found.is_movable, found.is_movable, found.stop - found.start


def _wraps(text: str, outer: Passages, inner: Passages) -> bool:
    """Whether `outer` is only a tag around tagged passages, as `<context>` is around `<doc>`s."""
    if len(outer.spans) > 1 or not outer.start < inner.start < inner.stop < outer.stop:
        return False
    around = text[outer.start : inner.start], text[inner.stop : outer.stop]
    return text[inner.start] == "<" and all(_TAG.fullmatch(each.strip()) for each in around)


def _listed(text: str, spans: list[Span]) -> Passages:
    """Passages that are movable if only a separator, or a label that all have, is between them."""
    gaps = {text[stop:start] for (_, stop), (start, _) in pairwise(spans)}
    if not "".join(gaps).strip():
        return Passages(spans)
    if len(gaps) > 1:
        return Passages(spans, is_movable=False)
    label = gaps.pop().lstrip()
    if text.endswith(label, 0, spans[0][0]):
        return Passages([(start - len(label), stop) for start, stop in spans])
    return Passages(spans, is_movable=not any(map(str.isalnum, label)))


def _tagged(text: str) -> Iterator[Passages]:
    """For each name of a tag that marks passages, its elements."""
    if "</" not in text:
        return
    by_name: dict[str, list[re.Match[str]]] = {}
    for tag in _TAG.finditer(text):
        if not _MENTIONED.match(text, tag.end()):
            by_name.setdefault(tag[2], []).append(tag)
    names = (n for n in by_name if _PASSAGE_TAG.fullmatch(n) and not _NOT_PASSAGE_TAG.search(n))
    for tags in map(by_name.__getitem__, islice(names, _MOST_TAG_NAMES)):
        if [tag[1] for tag in tags] == ["", "/"] * (len(tags) // 2):
            pairs = zip(tags[::2], tags[1::2], strict=True)
            yield _listed(text, [(opening.start(), closing.end()) for opening, closing in pairs])
        elif not tags[0][1] and tags[-1][1]:  # a passage holds such a tag itself
            yield Passages([(tags[0].start(), tags[-1].end())], is_movable=False)


def _framed(text: str) -> Iterator[Passages]:
    """What LlamaIndex writes between lines of dashes, and LangChain between lines of `=`."""
    lines = list(_DASHES.finditer(text))
    if len(lines) > 1 and (start := lines[0].end() + 1) < (stop := lines[-1].start()):
        starts = _metadata_starts(text, start, stop) if len(lines) == 2 else []
        stops = [each - 2 for each in starts[1:]] + [stop]
        yield Passages(list(zip(starts or [start], stops, strict=True)), is_movable=bool(starts))
    for line, first_word in ((_EQUALS, "Content: "), (_CITATION_DASHES, "")):
        stop = text.rfind(line)
        start = text.rfind(line + first_word, 0, max(stop, 0)) + len(line)
        if len(line) <= start < stop and (first_word or "Source 1:" in text):
            stops = [end.end() for end in _SOURCED_END.finditer(text, start, stop)]
            if first_word and stops[-1:] == [stop]:
                starts = [start] + [each + 2 for each in stops[:-1]]
                yield Passages(list(zip(starts, stops, strict=True)))
            else:
                yield Passages([(start, stop)], is_movable=False)


def _metadata_starts(text: str, start: int, stop: int) -> list[int]:
    """Where each block starts that has the same lines of `key: value` as the first."""
    if not (header := _METADATA.match(text, start, stop)):
        return []
    keys = [line.partition(": ")[0] for line in header[0].split("\n")[:-2]]
    if len(keys) == 1 and (not keys[0].islower() or " " in keys[0]):  # prose, such as "Note: ..."
        return []
    starts, position = [start], header.end()
    while (position := text.find(f"\n\n{keys[0]}: ", position, stop) + 2) > 1:
        other = _METADATA.match(text, position, stop)
        if other and [line.partition(": ")[0] for line in other[0].split("\n")[:-2]] == keys:
            starts.append(position)
            position = other.end()
    return starts


def _recognised(text: str, known: KnownTexts) -> Iterator[Passages]:
    """Known texts, each with its own white space unless the application has stripped that."""
    if not (found := known.scan(text)):
        return
    whole = [(each.start - len(each.before), each.stop + len(each.after)) for each in found]
    gaps = {text[stop:start] for (_, stop), (start, _) in pairwise(whole)}
    stripped = [(each.start, each.stop) for each in found]
    stripped_gaps = {text[stop:start] for (_, stop), (start, _) in pairwise(stripped)}
    is_whole = (
        len(gaps) <= 1
        and "" not in gaps
        and (gaps == stripped_gaps or stripped_gaps != {"\n\n"})
        and all(text.endswith(each.before, 0, each.start) for each in found)
        and all(text.startswith(each.after, each.stop) for each in found)
    )
    yield _listed(text, whole if is_whole else stripped)


def _is_numbered(items: list[str]) -> bool:
    """Whether a number counts up from 0 or 1, after the same characters in each of the items.

    It may repeat, as in Open WebUI, which numbers files.
    """
    items = ["\0" + item[:1024] for item in items]
    for first in _FIRST_NUMBER.finditer(items[0]):
        lead = items[0][max(first.start() - 7, 0) : first.start()]
        if len(items) == 1:
            return first.start() < 200
        lead = _NUMBER.split(lead)[-1]
        found = [_NUMBER.match(item.partition(lead)[2]) for item in items[1:]] if lead else [None]
        if not all(found):
            continue
        numbers = list(dict.fromkeys([int(first[0]), *(int(each[0]) for each in found if each)]))
        counts = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        if counts and (len(numbers) > 1 or _ID_ATTRIBUTE.search(lead)):
            return True
    return False
