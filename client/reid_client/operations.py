"""Decorators that derive from an `async def` its blocking form on `Client`.

`Client`'s transport blocks and never suspends, so its coroutines complete in one step, without
an event loop. A decorated method may therefore await only the private methods of `BaseClient`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Blocking:
    """Marks a client whose operations block."""


def _run_to_completion(awaitable: Awaitable[Result]) -> Result:
    try:
        next(awaitable.__await__())
    except StopIteration as stop:
        return cast(Result, stop.value)
    raise RuntimeError("an operation of the blocking client awaited an event loop")


def _iterate_blocking(iterator: Any) -> Iterator[Any]:
    try:
        while True:
            yield _run_to_completion(anext(iterator))
    except StopAsyncIteration:
        return
    finally:
        _run_to_completion(iterator.aclose())


class _Method:
    def __init__(self, function: Callable[..., Any], to_blocking: Callable[[Any], Any]) -> None:
        @wraps(function)
        def call_blocking(*arguments: Any, **options: Any) -> Any:
            return to_blocking(function(*arguments, **options))

        self._asynchronous, self._blocking = function, call_blocking

    def _bind_function(self, client: object, owner: type) -> Any:
        function = self._blocking if issubclass(owner, Blocking) else self._asynchronous
        return function if client is None else MethodType(function, client)


class operation(_Method, Generic[Parameters, Result]):  # noqa: N801
    """Decorates a method that returns a result. `AsyncClient`'s callers await it."""

    def __init__(self, function: Callable[Concatenate[Any, Parameters], Awaitable[Result]]) -> None:
        super().__init__(function, _run_to_completion)

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[Parameters, Result]: ...
    @overload
    def __get__(
        self, client: object, owner: type
    ) -> Callable[Parameters, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._bind_function(client, owner)


class iteration(_Method, Generic[Parameters, Result]):  # noqa: N801
    """Decorates a method that returns an asynchronous generator. `Client` gets an iterator."""

    def __init__(
        self, function: Callable[Concatenate[Any, Parameters], AsyncIterator[Result]]
    ) -> None:
        super().__init__(function, _iterate_blocking)

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[Parameters, Iterator[Result]]: ...
    @overload
    def __get__(
        self, client: object, owner: type
    ) -> Callable[Parameters, AsyncIterator[Result]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._bind_function(client, owner)
