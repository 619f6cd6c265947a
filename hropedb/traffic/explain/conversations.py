"""Finds the turn before each request, even if its history was cut or edited, and undoes that."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hropedb.traffic.explain.fixes import Fix, Moved
from hropedb.traffic.explain.pieces import Pieces, Prompt, first_turn, tokens_of

_MOST_ANSWERS_BACK = 8
_MOST_CANDIDATES = 4


class Link(NamedTuple):
    """A request's previous turn. The request's last `added` pieces came after it.

    It is `aligned` if no turn has gone since, and `first` is the conversation's first request.
    """

    previous: int
    added: int
    aligned: bool
    first: int


def link_turns(prompts: Sequence[Prompt], sessions: Sequence[str | None]) -> dict[int, Link]:
    """The link of each request that has one. Costs a few hashes of pointers for each request."""
    links: dict[int, Link] = {}
    by_pieces: dict[int, int] = {}  # whole prompts, and their turns alone
    by_ending: dict[int, deque[int]] = {}
    all_turns = [prompt[first_turn(prompt) :] for prompt in prompts]

    def most_alike(index: int, old: Prompt) -> int | None:
        best, most = None, -1.0
        for other in (*by_ending.get(_ending(old[-1:]), ()), *by_ending.get(_ending(old), ())):
            known = set(all_turns[other])
            kept = [piece for piece in old if piece in known]
            novel = sum(piece.head != "tool" for piece in old if piece not in known)
            allowed = 2 if len(all_turns[other]) > len(old) else 1  # a summary may be a dialogue
            same_session = sessions[index] is not None and sessions[index] == sessions[other]
            is_alike = same_session or novel <= max(allowed, len(kept) // 2)
            if is_alike and tokens_of(kept) >= most:
                best, most = other, tokens_of(kept)
        return best

    for index, (prompt, turns) in enumerate(zip(prompts, all_turns, strict=True)):
        for added in islice(_answers(turns), _MOST_ANSWERS_BACK):
            previous = by_pieces.get(hash(prompt[:-added]))
            if previous is None:
                previous = by_pieces.get(hash(turns[:-added]))
            if previous is None:
                previous = most_alike(index, turns[:-added])
            if previous is not None:
                aligned = len(all_turns[previous]) == len(turns) - added
                first = links[previous].first if previous in links else previous
                links[index] = Link(previous, added, aligned, first)
                break
        if turns and turns[-1].head not in ("prompt", "tokens"):
            by_pieces[hash(prompt)] = by_pieces[hash(turns)] = index
            by_ending.setdefault(_ending(turns), deque(maxlen=_MOST_CANDIDATES)).append(index)
    return links


def _answers(turns: Prompt) -> Iterator[int]:
    """How far from the end each of the assistant's answers starts, the last first."""
    for at in range(len(turns) - 1, 0, -1):
        if turns[at].head == "assistant" and turns[at - 1].head != "assistant":
            yield len(turns) - at


def _ending(turns: Prompt) -> int:
    return hash(tuple(piece.chunks[-1:] for piece in turns[-2:]))


def whole_history(prompts: Sequence[Prompt], links: dict[int, Link], pieces: Pieces) -> Fix | None:
    """Each request goes on from its previous turn as that was sent."""
    novel: Moved = {}
    keeps_system: set[int] = set()  # where a summary went into the system prompt
    for index, (previous, added, aligned, _) in links.items():
        lead, old = _parted(prompts[index][:-added])
        lead_before, before = _parted(prompts[previous])
        if old != before:
            known = set(before)
            novel[index] = sum(
                piece.tokens - (aligned and pieces.shared_tokens((piece,), (before[at],)))
                for at, piece in enumerate(old)
                if piece not in known
            )
            if lead != lead_before and lead[:-1] == lead_before[:-1]:
                keeps_system.add(index)
                novel[index] += tokens_of(lead) - pieces.shared_tokens(lead, lead_before)
        elif previous in novel:
            novel[index] = 0
            if previous in keeps_system and lead == lead_before:
                keeps_system.add(index)

    def apply(prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        mended = list(prompts)
        for index in novel:
            lead_before, before = _parted(mended[links[index].previous])
            lead = _parted(prompts[index])[0]
            if index in keeps_system:
                lead = lead[:-1] + lead_before[-1:]
            mended[index] = lead + before + prompts[index][-links[index].added :]
        return mended, novel

    return Fix("history_rewritten", apply) if novel else None


def _parted(prompt: Prompt) -> tuple[Prompt, Prompt]:
    start = first_turn(prompt)
    return prompt[:start], prompt[start:]
