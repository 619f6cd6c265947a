"""Request bodies for OpenAI and Anthropic, with content cut into blocks where prompts may part."""

import hashlib
import json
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

_ROUTING_CHARACTERS = 4096  # about the 1,024 tokens from which OpenAI caches


def openai_bodies(
    prompts: Sequence[Prompt], min_tokens: int | None
) -> Iterator[tuple[Prompt, Json]]:
    """With `min_tokens`, shared prefixes from that length up get explicit breakpoints."""
    if min_tokens is None:
        for prompt in prompts:
            yield prompt, {"messages": _sendable(prompt), "prompt_cache_key": _cache_key(prompt)}
        return

    named = (_named(_openai_blocks(_in_blocks(prompt))) for prompt in prompts)
    for prompt, marks in zip(prompts, choose_marks(named, min_tokens), strict=True):
        messages = _in_blocks(prompt)
        blocks = _openai_blocks(messages)
        for mark in marks:
            blocks[mark][1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        body = {"messages": messages, "prompt_cache_key": _cache_key(prompt)}
        yield prompt, body | {"prompt_cache_options": {"mode": "explicit"}}


def anthropic_bodies(prompts: Sequence[Prompt], min_tokens: int) -> Iterator[tuple[Prompt, Json]]:
    named = (_named(_anthropic_blocks(prompt)) for prompt in prompts)
    for prompt, marks in zip(prompts, choose_marks(named, min_tokens), strict=True):
        blocks = _anthropic_blocks(prompt)
        for mark in marks:
            blocks[mark][1]["cache_control"] = {"type": "ephemeral"}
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


def _cache_key(prompt: Prompt) -> str:
    """The same for prompts that start with the same chunk, so that they reach the same machine."""
    *earlier, last = _sendable(prompt)
    if prompt.text_spans:
        start = json.dumps([earlier, last["content"][: prompt.text_spans[0].stop]])
    else:
        start = json.dumps([*earlier, last], sort_keys=True)[:_ROUTING_CHARACTERS]
    return hashlib.sha256(start.encode()).hexdigest()[:32]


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


def _anthropic_blocks(prompt: Prompt) -> list[tuple[str, Json]]:
    """Every block of the prompt with its role, from messages in OpenAI's form."""
    blocks: list[tuple[str, Json]] = []
    for message in _in_blocks(prompt):
        role, content = message["role"], message.get("content") or []
        if not all(map(is_text, content)):
            raise InvalidInputError(f"{prompt.id}: only text and tool calls can go to Anthropic")
        content = [block for block in content if block["text"].strip()]
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
            role, content = "user", [result | {"content": content}]
        elif role in ("system", "developer"):  # Anthropic has a place for them only at the start
            role = "system" if not blocks or blocks[-1][0] == "system" else "user"
        for call in tool_calls(message):
            use = {"type": "tool_use", "id": call.get("id"), "name": call["function"].get("name")}
            content.append(use | {"input": call["function"]["arguments"]})
        blocks += [(role, block) for block in content]
    if not blocks or blocks[-1][0] == "system":
        raise InvalidInputError(f"{prompt.id} has no user message, and Anthropic needs one")
    return blocks
