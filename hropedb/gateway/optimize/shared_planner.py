"""An online planner that also learns the orders that other workers have sent."""

from collections.abc import Sequence

from hropedb.gateway.optimize.layouts import Decisions, Layouts
from hropedb.planner import OnlinePlanner, plan

Item = tuple[str, int]
"""The hash of a tool or a passage, and its tokens."""


class SharedPlanner:
    """Mirrors caches of `capacity_tokens` in all. Planners of one `topic` teach each other."""

    def __init__(self, layouts: Layouts, topic: str, capacity_tokens: int) -> None:
        self._planner = OnlinePlanner(capacity_tokens)
        self._topic = topic
        layouts.learners[topic] = lambda lesson: self._learn(*lesson)

    def order(self, items: Sequence[Item], context: str, decisions: Decisions) -> list[int]:
        """The indices of `items`, in the order that best extends what is cached after `context`."""
        if not items:
            return []
        decisions.catch_up()
        weights = _weights(items)
        index = {name: at for at, name in enumerate(weights)}
        placed = self._planner.place([list(weights)], weights, context=context).orders[0]
        order = [index[str(name)] for name in placed]
        decisions.teach(self._topic, (context, [items[at] for at in order]))
        return order

    def _learn(self, context: str, items: Sequence[Item]) -> None:
        weights = _weights(items)
        self._planner.warm(plan([list(weights)], weights, method="input"), context=context)


def _weights(items: Sequence[Item]) -> dict[str, int]:
    """An item that comes twice gets a second name, since the planner would keep only one."""
    weights: dict[str, int] = {}
    for name, tokens in items:
        while name in weights:
            name += "+"
        weights[name] = tokens
    return weights
