"""Lets objects that hold locks or connections start afresh in a child of fork()."""

import os
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# Windows has no fork(), and so nothing to prepare for.
register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)


class lazy(Generic[T]):
    """`cached_property` without Python 3.11's lock, which a child could inherit held."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, owner: Any, _: object = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        made: T = vars(owner).setdefault(self._make.__name__, self._make(owner))
        return made


class Forkable(Protocol):
    def reset_after_fork(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()


def watch(target: Forkable) -> None:
    _watched.add(target)


def _reset_all() -> None:
    for target in list(_watched):
        target.reset_after_fork()


register_at_fork(after_in_child=_reset_all)
