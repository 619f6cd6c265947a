"""Loads the most valuable shared prefixes into an engine's cache ahead of the traffic."""

from array import array
from collections.abc import Iterable

from hropedb.engines.client import Engine, complete
from hropedb.errors import InvalidInputError
from hropedb.export.branches import SharedPrefix
from hropedb.export.hits import shared_with_previous
from hropedb.export.prefixes import best_for_blocks, best_for_slots, forks
from hropedb.export.prompt import Prompt, ids_of
from hropedb.planner.checks import whole_number
from hropedb.rope.value import Rope

_ONE_TOKEN = {"max_tokens": 1}  # vLLM refuses 0


def warm(prompts: Iterable[Prompt], engine: Engine, budget_tokens: int) -> list[SharedPrefix]:
    """Has `engine` compute at most `budget_tokens`, and returns the prefixes that it then holds.

    Each data-parallel rank gets the same prefixes, and the whole budget.
    """
    budget_tokens = whole_number("the budget", budget_tokens, 1)
    if not engine.caching:
        raise InvalidInputError(f"prefix caching is switched off at {engine.url}")
    longest = engine.context_tokens - 1 if engine.context_tokens else None
    entries = sorted((array("I", ids_of(prompt)[:longest]), prompt.id) for prompt in prompts)
    tree = forks(shared_with_previous([ids for ids, _ in entries]))
    if engine.kind == "llama.cpp":
        chosen = best_for_slots(tree, budget_tokens, engine.caches)
        loads = list(enumerate(chosen))
    else:
        budget_tokens = min(budget_tokens, engine.cache_tokens or budget_tokens)
        chosen = best_for_blocks(tree, budget_tokens, engine.block_tokens or 1)
        loads = [(rank, fork) for rank in range(engine.caches) for fork in chosen]
    prefixes = {fork: entries[fork.users.start][0][: fork.length] for fork in chosen}
    for cache, fork in loads:
        complete(engine, prefixes[fork], _ONE_TOKEN, cache=cache)
    return [
        SharedPrefix(fork.length, Rope(ids).fingerprint, [entries[user][1] for user in fork.users])
        for fork, ids in prefixes.items()
    ]
