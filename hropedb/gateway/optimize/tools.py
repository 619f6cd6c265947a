"""`--optimize tools`: one order for the same tools, with those that come and go placed last."""

from collections import deque
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from hropedb.gateway.conversation import digest
from hropedb.gateway.optimize.draft import Draft, packed
from hropedb.gateway.optimize.layouts import Layouts
from hropedb.gateway.optimize.shared_planner import SharedPlanner
from hropedb.gateway.tool_schemas import Spelling, ToolSpellings, identify, respelled
from hropedb.limits import CHUNKS_PER_REQUEST
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.traffic.request import Json, value_at

_MARK = "cache_control"
_RECENT_SETS = 32
_RELATED_SHARE = 0.6  # of their tools, that two sets have in common if one is a form of the other


class _Tool(NamedTuple):
    """Hashes of a tool's name and of its JSON with sorted keys, and the order that its keys had."""

    name: str
    identity: str
    keys: str
    properties: str
    tokens: int


class ToolOptimizer:
    def __init__(self, layouts: Layouts, capacity_tokens: int) -> None:
        self._planner = SharedPlanner(layouts, "tool order", capacity_tokens)
        self._spellings = ToolSpellings()
        self._described = BoundedCache[bytes, _Tool](20_000)
        self._recent = BoundedCache[str, deque[frozenset[str]]](1000)
        layouts.learners["tools"] = lambda lesson: self._learn(*lesson)

    def apply(self, draft: Draft) -> None:
        """A conversation's layout lists its tools in their order, and grows only at the end."""
        body = draft.original.body
        field = "tools" if body.get("tools") else "functions"
        given: list[Json] = body.get(field) or []
        if not 0 < len(given) <= CHUNKS_PER_REQUEST.most:
            return
        bare = [{k: v for k, v in t.items() if k != _MARK} if _MARK in t else t for t in given]
        tools = list(map(self._describe, bare))
        if len({tool.name for tool in tools}) < len(tools):
            return  # which of two with one name counts may depend on their order
        key = digest(draft.conversation, "tools")
        before = draft.decisions.get(key, is_final=False)
        if (layout := self._extended(before or [], tools, draft)) != before:
            draft.decisions.put(key, layout)

        ranks = {name: rank for rank, (name, *_) in reversed(list(enumerate(layout)))}
        spellings = {identity: (keys, names) for _, identity, keys, names in layout}
        sent = []
        for place, at in enumerate(sorted(range(len(tools)), key=lambda n: ranks[tools[n].name])):
            tool, spelling = bare[at], spellings[tools[at].identity]
            if spelling != (tools[at].keys, tools[at].properties):
                tool = respelled(tool, Spelling(*spelling))
            elif place == at:
                sent.append(given[at])
                continue
            # A mark ends a prefix, so it keeps its place.
            sent.append(tool | {_MARK: given[place][_MARK]} if _MARK in given[place] else tool)
        if any(tool is not other for tool, other in zip(sent, given, strict=True)):
            draft.change("tools", (field,), sent)

    def _describe(self, tool: Json) -> _Tool:
        spelled = sha256(data := packed(tool)).digest()
        if described := self._described.get(spelled):
            return described
        kind = tool.get("type")
        name = tool.get("name") or value_at(tool, (str(kind), "name")) or tool.get("server_label")
        identity, spelling = identify(tool)
        named = digest(repr((kind, name)))[:16]
        return self._described.put(spelled, _Tool(named, identity, *spelling, len(data) // 3))

    def _extended(self, layout: list[Any], tools: list[_Tool], draft: Draft) -> list[Any]:
        """The layout, with an entry for each of `tools`."""
        entries = {entry[1]: entry for entry in layout}
        if not draft.has_history and not draft.is_frozen:
            draft.decisions.catch_up()
            order = self._planned(tools, draft) if not layout else tools
            draft.decisions.teach("tools", (draft.cache, tools))
            spellings = self._learn(draft.cache, tools)
            for tool in order:  # a first turn may respell, as its opening may be that of many
                entries[tool.identity] = [tool.name, tool.identity, *spellings[tool.identity]]
        else:  # the engine may have seen them as they came
            entries |= {t.identity: list(t[:4]) for t in tools if t.identity not in entries}
        if len(entries) > 2 * CHUNKS_PER_REQUEST.most:
            wanted = {tool.identity for tool in tools}
            return [entry for identity, entry in entries.items() if identity in wanted]
        return list(entries.values())

    def _planned(self, tools: list[_Tool], draft: Draft) -> list[_Tool]:
        """First the tools that every related request had, and then the others."""
        present = frozenset(tool.identity for tool in tools)
        steady = present.intersection(
            *(
                other
                for other in list(self._recent.get(draft.cache, ()))
                if len(other & present) >= _RELATED_SHARE * max(len(other), len(present))
            )
        )
        order: list[_Tool] = []
        for is_steady in (True, False):
            group = [tool for tool in tools if (tool.identity in steady) == is_steady]
            items = [(tool.identity, tool.tokens) for tool in group]
            context = digest(draft.cache, *(tool.identity for tool in order))
            order += [group[at] for at in self._planner.order(items, context, draft.decisions)]
        return order

    def _learn(self, cache: str, tools: Sequence[Sequence[Any]]) -> dict[str, Spelling]:
        """Notes the tools of a first turn, and returns the spelling in which to send each."""
        recent = self._recent.get(cache) or self._recent.put(cache, deque(maxlen=_RECENT_SETS))
        if (present := frozenset(tool[1] for tool in tools)) not in list(recent):
            recent.append(present)
        return {
            identity: self._spellings.choose(cache + identity, Spelling(keys, properties))
            for _, identity, keys, properties, _ in tools
        }
