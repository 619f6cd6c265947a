"""Makes methods for asyncio out of blocking ones, with their signatures, types and docstrings."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import aclosing
from functools import singledispatch, wraps
from inspect import signature
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

import hropedb
from hropedb.aio.worker import InterruptibleFile, Worker, interruptible
from hropedb.sdk.snapshot import Addressable

if TYPE_CHECKING:
    from hropedb.aio.content import Branch, PrefixTree, Snapshot

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

Method: TypeAlias = Callable[Concatenate[Any, P], T]
Call: TypeAlias = Coroutine[Any, Any, T]


class Mirror(Generic[S]):
    """A blocking object, and the worker that makes its calls."""

    def __init__(self, blocking: S, worker: Worker) -> None:
        self._blocking, self._worker = blocking, worker

    @property
    def sync(self) -> S:
        """The same object in the blocking interface, on the same connection."""
        return self._blocking

    def _bind(self, name: str, /, *args: Any, **options: Any) -> Callable[[], Any]:
        """The blocking call, for a thread to make."""

        def call() -> Any:
            named = {key: _argument(value) for key, value in options.items()}
            result = getattr(self._blocking, name)(*map(_argument, args), **named)
            return mirrored(result, self._worker)

        return call


class Ready(Awaitable[Any]):
    """Made with no I/O, so it may be awaited or not."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


def _argument(value: Any) -> Any:
    if isinstance(value, Mirror):
        return value.sync
    is_file = hasattr(value, "read") and not isinstance(value, hropedb.Rope | Addressable)
    return InterruptibleFile(value) if is_file else value


@singledispatch
def mirrored(result: Any, worker: Worker) -> Any:
    """A result for asyncio. Plain data stays as it is, and each mirror registers its class."""
    return result


@mirrored.register(list)
def _mirrored_list(items: list[Any], worker: Worker) -> list[Any]:
    if items and isinstance(items[0], Addressable):
        return [mirrored(item, worker) for item in items]
    return items


class _Awaited:
    def __init__(self, *, writes: bool) -> None:
        self._writes = writes

    @overload
    def __call__(self, method: Method[P, hropedb.Snapshot]) -> "Method[P, Call[Snapshot]]": ...
    @overload
    def __call__(self, method: Method[P, hropedb.Branch]) -> "Method[P, Call[Branch]]": ...
    @overload
    def __call__(self, method: Method[P, hropedb.PrefixTree]) -> "Method[P, Call[PrefixTree]]": ...
    @overload
    def __call__(self, method: Method[P, T]) -> Method[P, Call[T]]: ...
    def __call__(self, method: Callable[..., Any]) -> Callable[..., Any]:
        name, writes = method.__name__, self._writes
        has_steps = "progress" in signature(method).parameters

        @wraps(method)
        async def awaited(self: Mirror[Any], /, *args: Any, **options: Any) -> Any:
            if has_steps:
                options["progress"] = interruptible(options.get("progress"))
            return await self._worker.run(self._bind(name, *args, **options), writes=writes)

        return awaited


query = _Awaited(writes=False)
write = _Awaited(writes=True)


@overload
def iterated(
    method: Method[P, Iterator[hropedb.Snapshot]], batch: int = ...
) -> "Method[P, AsyncGenerator[Snapshot]]": ...
@overload
def iterated(method: Method[P, Iterator[T]], batch: int = ...) -> Method[P, AsyncGenerator[T]]: ...
def iterated(method: Callable[..., Any], batch: int = 32) -> Callable[..., Any]:
    @wraps(method)
    async def iterate(self: Mirror[Any], /, *args: Any, **options: Any) -> AsyncGenerator[Any]:
        begin = self._bind(method.__name__, *args, **options)
        async with aclosing(self._worker.iterate(begin, batch)) as items:
            async for item in items:
                yield mirrored(item, self._worker)

    return iterate


def immediate(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that does no I/O, and gives an object that does."""

    @wraps(method)
    def call(self: Mirror[Any], /, *args: Any, **options: Any) -> Any:
        return self._bind(method.__name__, *args, **options)()

    return call


class Giving(Generic[T]):
    """Names a mirrored method's result where a type checker can't work it out."""

    @classmethod
    def of(cls, make: Callable[[Any], Any], method: Method[P, Any]) -> Method[P, T]:
        made: Method[P, T] = make(method)
        return made
