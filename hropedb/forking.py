"""Lets objects that hold locks or connections start afresh in a child of fork()."""

import os
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def reset_after_fork(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()


def watch(target: Forkable) -> None:
    _watched.add(target)


def _reset_all() -> None:
    for target in list(_watched):
        target.reset_after_fork()


os.register_at_fork(after_in_child=_reset_all)
