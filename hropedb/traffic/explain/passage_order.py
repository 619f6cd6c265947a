"""Finds where passages begin and end, and orders them as the online planner would.

Where `traffic.passages` finds no sure boundaries, a passage is a run of lines that always come
together. That is enough to count what a better order would save, though not to rewrite a request.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate, chain, pairwise, starmap, takewhile

from hropedb.limits import CHUNKS_PER_REQUEST
from hropedb.planner.online import OnlinePlanner
from hropedb.traffic.explain.pieces import Chunks, Memo, Pieces
from hropedb.traffic.passages import PassageFinder

_LABEL = re.compile(r"^\s*(\[\d+\]|\d+[.):]|\w+ ?\[?\d+\]?:|<\w+ [^<>]*>)")
_LEAST_CHARACTERS = 24
_NEARLY_ALL = 0.9

Line = tuple[str, int]
"""What identifies a line, and the index of the chunk after it."""


def _identity(text: str) -> str:
    """A line without the number of its position, or "" if it is too short to tell a passage by."""
    text = _LABEL.sub("", text).strip()
    return text if len(text) >= _LEAST_CHARACTERS else ""


def sure_ends(chunks: Chunks, at: int) -> list[int]:
    """Where each passage ends, in chunks from `at`, if tags or a framework's layout show that."""
    text = "".join(chunks)
    offsets = [0, *accumulate(map(len, chunks))]
    found = PassageFinder().find(text)
    if found is None or len(found.spans) < 2 or offsets[at] < found.start - _LEAST_CHARACTERS:
        return []
    ends = {bisect_left(offsets, stop): stop for _, stop in found.spans}
    if any(text[stop : offsets[end]].strip() for end, stop in ends.items()):
        return []
    return [end - at for end in ends if end > at]


class PassageOrder:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._identities = Memo(_identity)
        self._planner = OnlinePlanner()
        self._forks = 0

    def is_reordered(self, windows: Collection[Chunks], meeting: int) -> bool:
        """Whether what comes first on some branches of a fork comes later on others.

        `meeting` is how many of the windows have much text in common with another.
        """
        firsts: Counter[str] = Counter()
        later: set[str] = set()
        identity = self._identities.__getitem__
        for window in windows:
            rest = iter(window[: window.index("")] if "" in window else window)
            if first := next(filter(None, map(identity, rest)), None):
                firsts[first] += 1
                later.update(rest)
        moving = firsts.keys() & map(identity, later)
        return len(moving) >= 2 and sum(map(firsts.__getitem__, moving)) >= meeting / 5

    def planned(self, forks: list[tuple[Chunks, int]]) -> Iterator[tuple[int, Chunks]]:
        """For each text and the chunk at which it forks, in order of arrival: how many chunks from
        there are passages, and their new order."""
        self._forks += 1
        texts = [chunks[at:] for chunks, at in forks]
        all_ends = list(takewhile(bool, starmap(sure_ends, forks)))
        if len(all_ends) < len(forks):
            all_ends = self._learnt_ends(texts)
        spellings: dict[int, Chunks] = {}
        weights = Memo[int, int](lambda name: int(self._pieces.weigh(spellings[name])))
        identity, most = self._identities.__getitem__, CHUNKS_PER_REQUEST.most
        for text, ends in zip(texts, all_ends, strict=True):
            names = []
            for start, stop in pairwise([0, *ends]):
                passage = text[start:stop]
                name = hash(tuple(filter(None, map(identity, passage))) or passage)
                while name in names:  # the planner would drop a passage that comes twice
                    name += 1
                names.append(name)
                spellings.setdefault(name, passage)
            plan = self._planner.place([names[:most]], weights, context=self._forks)
            order = plan.orders[0] + names[most:]
            yield (
                max(ends, default=0),
                tuple(chain.from_iterable(map(spellings.__getitem__, order))),
            )

    def _learnt_ends(self, texts: list[Chunks]) -> list[list[int]]:
        by_line = self._start_lines(texts)
        zones = _zones([self._lines(text, by_line) for text in texts])
        holders = Counter(name for zone in zones for name, _ in zone)
        joined = Counter(chain.from_iterable(pairwise(name for name, _ in zone) for zone in zones))
        return [
            [
                stop
                for (name, stop), (following, _) in pairwise([*zone, ("", 0)])
                if not joined[name, following] == holders[name] == holders[following]
            ]
            for zone in zones
        ]

    def _start_lines(self, texts: list[Chunks]) -> bool:
        """Whether passages start lines, going by where those that open one text stand in others."""
        identity = self._identities.__getitem__
        firsts = {identity(text[0]) for text in texts if text} - {""}
        pairs = chain.from_iterable(map(pairwise, texts))
        after_line = ["\n" in before for before, chunk in pairs if identity(chunk) in firsts]
        return 2 * sum(after_line) >= len(after_line)

    def _lines(self, text: Chunks, by_line: bool) -> list[Line]:
        """The lines that can tell a passage. Unless `by_line`, each chunk counts as one."""
        stops = [at for at, chunk in enumerate(text[:-1], 1) if not by_line or "\n" in chunk]
        stops.append(len(text))
        lines = ("".join(text[start:stop]) for start, stop in pairwise([0, *stops]))
        named = zip(map(self._identities.__getitem__, lines), stops, strict=True)
        return [line for line in named if line[0]]


def _zones(texts: list[list[Line]]) -> list[list[Line]]:
    """Each text's lines up to where a template resumes, without those that it repeats."""
    holders = Counter(chain.from_iterable({name for name, _ in text} for text in texts))
    firsts = {text[0][0] for text in texts if text}
    moving: set[str] = set()
    for text in texts:
        last = max((at for at, (name, _) in enumerate(text) if name in firsts), default=0)
        moving.update(name for name, _ in text[: last + 1])
    fixed = {name for name, n in holders.items() if n >= _NEARLY_ALL * len(texts)} - moving
    zones = []
    for text in texts:
        stop = next((at for at, (name, _) in enumerate(text) if name in fixed), len(text))
        times = Counter(name for name, _ in text[:stop])
        zones.append([line for line in text[:stop] if times[line[0]] == 1])
    return zones
