"""Optimisers in this process, on one store, and the requests that the tests give them."""

import copy
import json
import random
import re
from contextlib import closing, contextmanager

from hropedb.gateway.optimize.optimizer import Optimizer
from hropedb.gateway.settings import GatewaySettings
from hropedb.traffic.request import Request
from hropedb.versioning.store import open_store

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}


class Worker:
    def __init__(self, store, optimize, clock=None, **settings):
        self.store, self._clock = store, {"clock": clock} if clock else {}
        settings = {"pin": 0} | settings if "passages" in optimize else settings
        self._settings = GatewaySettings(optimize=tuple(optimize.split(",")), **settings)
        self.restart()

    def restart(self):
        self._optimizer = Optimizer(self._settings, self.store, **self._clock)

    def rewrite(self, body, url=CHAT, headers=None, tenant="", **options):
        given = json.dumps(body)
        rewrite = self._optimizer.rewrite(Request(body, url), headers or {}, tenant, **options)
        assert json.dumps(body) == given
        assert rewrite.body is None or json.dumps(rewrite.body) != given
        return rewrite

    def send(self, body, *arguments, **options):
        """The body that the engine would get."""
        return copy.deepcopy(self.rewrite(body, *arguments, **options).body or body)


@contextmanager
def opened(location):
    with closing(open_store(str(location), True)) as store:
        yield store


def passage(name):
    return f'<doc source="{name}.md">\nAll about {name}.\n\nAnd more about {name}.\n</doc>'


def passages(names):
    return "".join(passage(name) + "\n" for name in names)


def names_in(value):
    return "".join(re.findall(r"All about (\w)", json.dumps(value)))


def chat(*turns, system=None, **fields):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]
    first = [{"role": "system", "content": system}] if system else []
    return {"model": "m", "messages": first + messages, **fields}


def tool(name, properties=("reasoning", "answer")):
    schema = {"type": "object", "properties": {each: {"type": "string"} for each in properties}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def tools(names):
    return list(map(tool, names))


def tool_names(body):
    return "".join(each.get("name") or each["function"]["name"] for each in body["tools"])


def shuffled_keys(value, rng: random.Random):
    if isinstance(value, dict):
        return {key: shuffled_keys(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled_keys(item, rng) for item in value] if isinstance(value, list) else value
