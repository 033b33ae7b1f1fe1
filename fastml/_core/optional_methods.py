"""Methods that exist only under some settings, so that `hasattr` tells the truth."""

from collections.abc import Callable
from typing import Any


class OptionalMethod:
    """Each subclass is a decorator."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method
        self.__wrapped__, self.__doc__ = method, method.__doc__  # for the API reference

    def why_absent(self, model: Any, name: str) -> str | None:
        raise NotImplementedError

    def __get__(self, model: Any, owner: type) -> Callable[..., Any]:
        name = self.method.__name__
        if model is not None and (reason := self.why_absent(model, name)):
            raise AttributeError(f"This {owner.__name__} has no attribute {name!r}: {reason}.")
        return self.method.__get__(model, owner)
