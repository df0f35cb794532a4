"""Makes a client's method look like the dialogue that it runs, to `help` and to mocks."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_SELF = Parameter("self", Parameter.POSITIONAL_ONLY)


def described_as(call: Callable[..., Any]) -> Callable[[Method], Method]:
    """`functools.wraps` would hide the call's first parameter, taking it for `self`."""

    def describe(method: Method) -> Method:
        method.__name__ = method.__qualname__ = call.__name__
        method.__doc__ = call.__doc__
        vars(method)["__signature__"] = Signature([_SELF, *signature(call).parameters.values()])
        return method

    return describe
