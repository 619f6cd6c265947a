"""Request bodies for OpenAI and Anthropic, with content cut into blocks where prompts may part."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from hropedb.engines.messages import is_text, tool_calls
from hropedb.errors import InvalidInputError
from hropedb.export.breakpoints import Block, choose_marks
from hropedb.export.prompt import Prompt, estimate_tokens

Json = dict[str, Any]

MAX_TOKENS = 1024
"""For the APIs that demand a figure, or whose default is too short for an answer."""

LIFETIMES = {"anthropic": ("5m", "1h"), "openai": ("30m", "12h")}
"""For which each API can be asked to keep a marked prefix. The first is what it does unasked."""

_BYTES_PER_TOKEN = 4


def openai_bodies(
    prompts: Sequence[Prompt], min_tokens: int, tools: object, breakpoints: bool, ttl: str | None
) -> Iterator[tuple[Prompt, Json]]:
    """With `breakpoints`, the shared prefixes of `min_tokens` or more are marked."""
    keys = [_cache_key(prompt, tools, min_tokens) for prompt in prompts]
    if not breakpoints:
        for prompt, key in zip(prompts, keys, strict=True):
            yield prompt, {"messages": _sendable(prompt), "prompt_cache_key": key}
        return

    named = (  # requests with different keys share nothing
        [((key, name), tokens) for name, tokens in _named(_openai_blocks(_in_blocks(prompt)))]
        for prompt, key in zip(prompts, keys, strict=True)
    )
    options = {"mode": "explicit"} | ({"ttl": ttl} if ttl else {})
    chosen = choose_marks(named, min_tokens, _readers_that_pay("openai", ttl))
    for prompt, key, marks in zip(prompts, keys, chosen, strict=True):
        messages = _in_blocks(prompt)
        blocks = _openai_blocks(messages)
        for mark in marks:
            blocks[mark][1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        yield (
            prompt,
            {"messages": messages, "prompt_cache_key": key, "prompt_cache_options": options},
        )


def anthropic_bodies(
    prompts: Sequence[Prompt], min_tokens: int, ttl: str | None
) -> Iterator[tuple[Prompt, Json]]:
    named = (_named(_anthropic_blocks(prompt)) for prompt in prompts)
    chosen = choose_marks(named, min_tokens, _readers_that_pay("anthropic", ttl))
    for prompt, marks in zip(prompts, chosen, strict=True):
        blocks = _anthropic_blocks(prompt)
        for mark in marks:
            blocks[mark][1]["cache_control"] = {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})
        turns = [
            {"role": role, "content": [block for _, block in turn]}
            for role, turn in groupby(blocks, key=itemgetter(0))
        ]
        system = {"system": turns.pop(0)["content"]} if blocks[0][0] == "system" else {}
        yield prompt, {"max_tokens": MAX_TOKENS, **system, "messages": turns}


def _sendable(prompt: Prompt) -> list[Json]:
    if not prompt.messages:
        raise InvalidInputError(f"{prompt.id} holds tokens, not text: choose a format of tokens")
    return prompt.defused_messages or prompt.messages


def _readers_that_pay(api: str, ttl: str | None) -> int:
    """Writing for the longer lifetime costs twice as much as input, which one read can't repay."""
    return 2 if ttl == LIFETIMES[api][-1] else 1


def _cache_key(prompt: Prompt, tools: object, min_tokens: int) -> str:
    """The same for prompts that share the shortest prefix that is cached, or their first chunk.

    A request can hit only what one with the same key wrote.
    """
    *earlier, last = _sendable(prompt)
    if prompt.text_spans:
        last = last | {"content": last["content"][: prompt.text_spans[0].stop]}
    start = json.dumps([tools, *earlier, last], ensure_ascii=False, default=repr)
    head = start.encode(errors="surrogatepass")[: _BYTES_PER_TOKEN * min_tokens]
    return hashlib.sha256(head).hexdigest()[:32]


def _named(blocks: Iterable[Any]) -> list[Block]:
    texts = (json.dumps(block, sort_keys=True, ensure_ascii=False) for block in blocks)
    return [
        (hashlib.sha256(text.encode(errors="surrogatepass")).digest(), estimate_tokens(text))
        for text in texts
    ]


def _in_blocks(prompt: Prompt) -> list[Json]:
    """A copy of the messages whose content is blocks. In the last, one ends with each chunk."""
    messages = [dict(message) for message in _sendable(prompt)]
    for message in messages:
        content = message.get("content")
        if isinstance(content, str):
            ends = [span.stop for span in prompt.text_spans] if message is messages[-1] else []
            message["content"] = [{"type": "text", "text": text} for text in _cut(content, ends)]
        elif content:
            message["content"] = [dict(block) for block in content]
    return messages


def _cut(text: str, ends: list[int]) -> list[str]:
    """Cuts at `ends`, except where that would leave a blank block, which Anthropic refuses."""
    cuts = [0]
    for end in ends:
        if text[cuts[-1] : end].strip() and end < len(text.rstrip()):
            cuts.append(end)
    return [text[start:stop] for start, stop in pairwise([*cuts, len(text)])]


def _openai_blocks(messages: list[Json]) -> list[tuple[list[Json], Json]]:
    """Every block, with what comes between it and the last and can't be marked: roles and calls."""
    blocks, between = [], []
    for message in messages:
        between.append(message | {"content": None})
        for block in message.get("content") or ():
            blocks.append((between, block))
            between = []
    return blocks


class _ToolUseIds:
    """Anthropic refuses an id that comes twice in a request, or holds other than `[A-Za-z0-9_-]`.

    A new id depends only on what precedes it, so prompts that share a prefix still do.
    """

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def for_calls(self, given: Iterable[object]) -> list[str]:
        self._unanswered.clear()
        return list(map(self._for_call, given))

    def _for_call(self, given: object) -> str:
        id = _allowed_id(given)
        while id in self._used:
            id = f"{id}_{len(self._used)}"
        self._used.add(id)
        self._unanswered[str(given)].append(id)
        return id

    def for_result(self, given: object) -> str:
        """Calls that had one id are answered in the order in which they were made."""
        calls = self._unanswered[str(given)]
        return calls.popleft() if calls else _allowed_id(given)


def _allowed_id(given: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(given or "call"))


def _anthropic_blocks(prompt: Prompt) -> list[tuple[str, Json]]:
    """Every block of the prompt with its role, from messages in OpenAI's form."""
    blocks: list[tuple[str, Json]] = []
    ids = _ToolUseIds()
    for message in _in_blocks(prompt):
        role, content = message["role"], message.get("content") or []
        if not all(map(is_text, content)):
            raise InvalidInputError(f"{prompt.id}: only text and tool calls can go to Anthropic")
        content = [block for block in content if block["text"].strip()]
        if role == "tool":
            id = ids.for_result(message.get("tool_call_id"))
            result = {"type": "tool_result", "tool_use_id": id}
            role, content = "user", [result | {"content": content}]
        elif role in ("system", "developer"):  # Anthropic has a place for them only at the start
            role = "system" if not blocks or blocks[-1][0] == "system" else "user"
        if calls := list(tool_calls(message)):
            for call, id in zip(calls, ids.for_calls(c.get("id") for c in calls), strict=True):
                use = {"type": "tool_use", "id": id, "name": call["function"].get("name")}
                content.append(use | {"input": call["function"]["arguments"]})
        blocks += [(role, block) for block in content]
    if not blocks or blocks[-1][0] == "system":
        raise InvalidInputError(f"{prompt.id} has no user message, and Anthropic needs one")
    return blocks
