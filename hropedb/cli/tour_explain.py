"""The tour's part on `explain`."""

import random
from pydoc_data.topics import topics

from hropedb.cli.explanation import print_explanation
from hropedb.traffic.explain import explain

CONVERSATIONS, TURNS = 20, 6


def explain_an_agent(rng: random.Random) -> None:
    """Explains the log of an agent with two common faults: a clock, and tools in any order."""
    names = sorted(topics)
    tools = [{"name": f"look_up_{name}", "description": topics[name][:500]} for name in names[:6]]
    log: list[object] = []
    for _ in range(CONVERSATIONS):
        history = []
        for name in rng.sample(names, TURNS):
            minutes, seconds = divmod(7 * len(log), 60)
            rules = f"You teach Python. It is 09:{minutes:02}:{seconds:02}.\n{topics['types']}"
            history.append({"role": "user", "content": f"Tell me about {name}."})
            messages = [{"role": "system", "content": rules[:6000]}, *history]
            shuffled = [{"type": "function", "function": t} for t in rng.sample(tools, len(tools))]
            log.append({"model": "gpt-5", "tools": shuffled, "messages": messages})
            history.append({"role": "assistant", "content": topics[name][:800]})
    print("\n5. Made the log of an agent that teaches from it, and asked `hropedb explain` why it")
    print("   misses the prefix cache:\n")
    print_explanation(explain(log))
