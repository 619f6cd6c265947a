"""Builds asyncio methods and properties from the blocking ones of the same name."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing
from dataclasses import fields, is_dataclass, replace
from functools import singledispatch, wraps
from inspect import signature
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, cast

import hropedb
from hropedb.aio.worker import InterruptibleFile, Worker, interruptible
from hropedb.sdk.snapshot import Addressable

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

Method: TypeAlias = Callable[Concatenate[Any, P], T]
Of: TypeAlias = Callable[Concatenate[S, P], T]
"""A method of the class `S`."""
Call: TypeAlias = Coroutine[Any, Any, T]


class Mirror(Generic[S]):
    """The base of every asyncio class: a blocking object, and the threads that call it."""

    def __init__(self, blocking: S, worker: Worker) -> None:
        self._blocking, self._worker = blocking, worker

    @property
    def sync(self) -> S:
        """The same object in the blocking interface, on the same connection."""
        return self._blocking

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        """Calls the blocking method in this thread, converting its arguments and its result."""
        named = {key: _blocking_argument(value) for key, value in options.items()}
        result = getattr(self._blocking, name)(*map(_blocking_argument, args), **named)
        return mirrored(result, self._worker)


def _blocking_argument(value: Any) -> Any:
    if isinstance(value, Mirror):
        return value.sync
    is_file = hasattr(value, "read") and not isinstance(value, hropedb.Rope | Addressable)
    return InterruptibleFile(value) if is_file else value


@singledispatch
def mirrored(result: Any, worker: Worker) -> Any:
    """Converts the snapshots and branches in a result, list or dataclass to their asyncio classes.

    Each asyncio class registers itself here for its blocking class.
    """
    if isinstance(result, list) and result and mirrored(result[0], worker) is not result[0]:
        return [mirrored(item, worker) for item in result]
    if is_dataclass(result) and not isinstance(result, type):
        values = ((field.name, getattr(result, field.name)) for field in fields(result))
        if inner := {k: mirrored(v, worker) for k, v in values if isinstance(v, Addressable)}:
            return replace(result, **inner)
    return result


class Attribute(Generic[T]):
    """The blocking object's attribute of the same name, which needs no I/O."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, mirror: Any, owner: type) -> T:
        return cast(T, self if mirror is None else self._get(mirror))

    def _get(self, mirror: Any) -> Any:
        return mirrored(getattr(mirror.sync, self._name), mirror._worker)


class AwaitedAttribute(Attribute[Call[T]]):
    """The blocking object's property of the same name, which reads the store."""

    def _get(self, mirror: Any) -> Any:
        return mirror._worker.run(lambda: Attribute._get(self, mirror))


def optional_await(self: T) -> Generator[Any, None, T]:
    """The `__await__` of an object that is usable with or without `await`. It gives the object."""
    if pending := vars(self).pop("_on_await", None):
        yield from pending().__await__()
    return self


def in_thread(method: Callable[..., Any], *, writes: bool) -> Callable[..., Any]:
    """A coroutine method. If one that `writes` is cancelled, later calls wait for it to end."""
    has_progress = "progress" in signature(method).parameters

    @wraps(method)
    async def awaited(self: Mirror[Any], /, *args: Any, **options: Any) -> Any:
        if has_progress:
            options["progress"] = interruptible(options.get("progress"))
        return await self._worker.run(
            lambda: self._call(method.__name__, *args, **options), writes=writes
        )

    return awaited


def in_batches(method: Callable[..., Any], batch: int) -> Callable[..., Any]:
    """An async generator method, which fetches `batch` items on each visit to a thread."""

    @wraps(method)
    async def iterate(self: Mirror[Any], /, *args: Any, **options: Any) -> AsyncGenerator[Any]:
        items = self._worker.iterate(lambda: self._call(method.__name__, *args, **options), batch)
        async with aclosing(items):
            async for item in items:
                yield mirrored(item, self._worker)

    return iterate


def immediate(method: Method[P, Any], result: type[T]) -> Method[P, T]:
    """A plain method, for one that does no I/O and returns an object of the class `result`."""

    @wraps(method)
    def call(self: Mirror[Any], /, *args: P.args, **options: P.kwargs) -> Any:
        return self._call(method.__name__, *args, **options)

    return call
