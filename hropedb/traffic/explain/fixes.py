"""What a fix is, and those for settings, the spelling of JSON, and tools.

A fix is learnt from a log, and rewrites its prompts as a mended application would have sent them.
Each can be applied with or without the others, so that a replay can show what it is needed for.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import NamedTuple

from hropedb.traffic.explain.pieces import EDITABLE, Memo, Opaque, Piece, Pieces, Prompt, first_turn

Moved = dict[int, float]
"""For some requests, the tokens that a fix took out of the prompt, and that are still computed."""

_JSON_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)
_MOST_FALSE_STARTS = 8
_MOST_FAMILIES_TRIED = 8


class Fix(NamedTuple):
    cause: str
    apply: Callable[[Sequence[Prompt]], tuple[list[Prompt], Moved]]


def same_settings(prompts: Sequence[Prompt]) -> Fix | None:
    def apply(prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        return [tuple(p for p in prompt if p.head != "setting") for prompt in prompts], {}

    leads = {prompt[: first_turn(prompt)] for prompt in prompts}
    settings = {tuple(piece for piece in lead if piece.head == "setting") for lead in leads}
    return Fix("settings", apply) if len(settings) > 1 else None


def same_spelling(prompts: Sequence[Prompt], pieces: Pieces) -> Fix | None:
    """Spells every JSON object, wherever it stands, as the log first did."""
    first_spellings: dict[int, str] = {}
    respelled: dict[Piece, Piece] = {}
    with_json = pieces.holding("{")
    for piece in dict.fromkeys(filter(with_json.__contains__, chain.from_iterable(prompts))):
        if Opaque not in map(type, piece.chunks):
            texts = [piece.text] if piece.head in EDITABLE else list(piece.chunks)
            if (mended := [_respelled(text, first_spellings) for text in texts]) != texts:
                respelled[piece] = pieces.of_texts(piece.head, mended, piece.name)

    def apply(prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        return [tuple(map(respelled.get, prompt, prompt)) for prompt in prompts], {}

    return Fix("key_order", apply) if respelled else None


def _respelled(text: str, first_spellings: dict[int, str]) -> str:
    parts: list[str] = []
    done = at = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (found := _JSON_START.search(text, at)):
        try:
            value, at = _DECODER.raw_decode(text, found.start())
            holder = value.get("function", value)  # a call's arguments are JSON within a string
            if isinstance(holder, dict) and _JSON_START.match(str(holder.get("arguments"))):
                holder["arguments"] = _respelled(str(holder["arguments"]), first_spellings)
            meaning = hash(json.dumps(value, sort_keys=True))
        except (ValueError, RecursionError):
            at, false_starts = found.end(), false_starts + 1
            continue
        parts += (
            text[done : found.start()],
            first_spellings.setdefault(meaning, text[found.start() : at]),
        )
        done = at
    return "".join(parts) + text[done:]


Names = tuple[str, ...]


class _Family:
    """Lists of tools that are mostly the same, as one agent's are."""

    def __init__(self, founder: Names) -> None:
        self.founder = set(founder)
        self.lists: list[Names] = []

    def order(self) -> dict[str, int]:
        """Ranks that agree with every list if they can, and else with the first."""
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for names in self.lists:
            for before, after in pairwise(names):
                sorter.add(after, before)
        seen = dict.fromkeys(chain.from_iterable(self.lists))
        with suppress(CycleError):
            seen = dict.fromkeys(chain(sorter.static_order(), seen))
        return {name: rank for rank, name in enumerate(seen)}


def same_tools(prompts: Sequence[Prompt]) -> tuple[Fix | None, Fix | None]:
    """Two fixes: each family of tools keeps one order, and every request carries all of it."""
    ranks: dict[frozenset[str], dict[str, int]] = {}
    constant: dict[frozenset[str], frozenset[str]] = {}
    lists = dict.fromkeys(_names(_split(prompt)[1]) for prompt in prompts)
    for family in _families([names for names in lists if names]):
        sets = set(map(frozenset, family.lists))
        ranks |= dict.fromkeys(sets, family.order())
        constant |= dict.fromkeys(sets, frozenset.intersection(*sets))

    def in_order(tools: Prompt) -> Prompt:
        rank = ranks.get(frozenset(_names(tools)), {})
        return tuple(sorted(tools, key=lambda tool: rank[tool.name]))

    def reorder(prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        ordered = Memo(in_order)
        return [head + ordered[tools] + tail for head, tools, tail in map(_split, prompts)], {}

    def constant_ones(tools: Prompt) -> Prompt:
        if not tools or tools != in_order(tools):
            return tools
        names = constant[frozenset(_names(tools))]
        return tuple(tool for tool in tools if tool.name in names)

    def complete(prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        # Sent every time, a tool that now comes and goes would be computed once.
        kept, mended, moved = Memo(constant_ones), [], {}
        computed: set[Piece] = set()
        for index, (head, tools, tail) in enumerate(map(_split, prompts)):
            if tools not in kept:
                new = set(tools).difference(kept[tools], computed)
                moved[index] = sum(tool.tokens for tool in new)
                computed |= new
            mended.append(head + kept[tools] + tail)
        return mended, moved

    def is_sorted(names: Names) -> bool:
        return list(names) == sorted(names, key=lambda name: ranks[frozenset(names)][name])

    return (
        None if all(map(is_sorted, lists)) else Fix("tool_order", reorder),
        Fix("tool_set", complete) if any(names != own for names, own in constant.items()) else None,
    )


def _families(lists: list[Names]) -> list[_Family]:
    families: list[_Family] = []
    by_name: dict[str, list[_Family]] = {}
    by_set: dict[frozenset[str], _Family] = {}
    for names in lists:
        if (family := by_set.get(frozenset(names))) is None:
            recent = (by_name.get(name, [])[-_MOST_FAMILIES_TRIED:] for name in names)
            for family, shared in Counter(chain.from_iterable(recent)).most_common():
                if 2 * shared >= max(len(names), len(family.founder)):
                    break
            else:
                families.append(family := _Family(names))
                for name in family.founder:
                    by_name.setdefault(name, []).append(family)
            by_set[frozenset(names)] = family
        family.lists.append(names)
    return families


def _names(tools: Prompt) -> Names:
    return tuple(tool.name for tool in tools)


def _split(prompt: Prompt) -> tuple[Prompt, Prompt, Prompt]:
    """What comes before the tools, the tools, and the rest."""
    start = 0
    while start < len(prompt) and prompt[start].head in ("setting", "start"):
        start += 1
    stop = start
    while stop < len(prompt) and prompt[stop].head == "tools":
        stop += 1
    return prompt[:start], prompt[start:stop], prompt[stop:]
