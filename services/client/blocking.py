"""Lets a call be written once, as a coroutine, for both `Client` and `AsyncClient`.

`AsyncClient` inherits the coroutines as they are. `Client` does its I/O with blocking functions, so
its coroutines never suspend, and it can run each to its end with no event loop:

    class JobCalls(BaseClient):
        @call
        async def job(self, job: JobId) -> JobView: ...

    class Client(Blocking, JobCalls): ...    # client.job(12) is a JobView
    class AsyncClient(JobCalls): ...         # client.job(12) is awaited

Since `self.job` may be the blocking form, one call uses another as `await JobCalls.job(self, 12)`.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

P = ParamSpec("P")
T = TypeVar("T")
Plain = TypeVar("Plain")
Async = TypeVar("Async")

_BLOCKING_FORMS: dict[object, Callable[..., object]] = {}


class Blocking:
    """A subclass gets the blocking form of each `@call` and `@stream` that it has or inherits."""

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if callable(method := getattr(cls, name, None)) and method in _BLOCKING_FORMS:
                setattr(cls, name, _BLOCKING_FORMS[method])


class Method(Protocol[P, Plain, Async]):
    """What type checkers see: a method that returns `Plain` if its class blocks, else `Async`."""

    @overload
    def __get__(self, of: None, owner: type[Blocking]) -> Callable[Concatenate[Any, P], Plain]: ...
    @overload
    def __get__(self, of: None, owner: type) -> Callable[Concatenate[Any, P], Async]: ...
    @overload
    def __get__(self, of: Blocking, owner: type) -> Callable[P, Plain]: ...
    @overload
    def __get__(self, of: object, owner: type) -> Callable[P, Async]: ...


def call(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Method[P, T, Coroutine[Any, Any, T]]:
    """Marks a coroutine method, whose blocking form returns its result."""
    _BLOCKING_FORMS[method] = wraps(method)(lambda *args, **kwargs: run(method(*args, **kwargs)))
    return cast("Method[P, T, Coroutine[Any, Any, T]]", method)


def stream(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Method[P, Iterator[T], AsyncIterator[T]]:
    """Marks a method that returns an async iterator, whose blocking form returns a plain one."""
    _BLOCKING_FORMS[method] = wraps(method)(lambda *args, **kw: iterate(method(*args, **kw)))
    return cast("Method[P, Iterator[T], AsyncIterator[T]]", method)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("a call of the blocking client awaited something that needs an event loop")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    with suppress(StopAsyncIteration):
        while True:
            yield run(cast(Coroutine[Any, Any, T], anext(items)))
