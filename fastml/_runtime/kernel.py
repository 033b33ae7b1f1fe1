"""The decorators for kernels: compile once, then load without importing Numba."""

import functools
import logging  # noqa: F401  (see the lock)
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fastml._runtime.kinds import Kind, TupleKind, canonical, identities

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = Callable[[tuple], int]

# What compiled code returns, having run nothing, when its arguments are of other kinds.
OTHER_KINDS = -(2**63)
DEBUG = os.environ.get("FASTML_DEBUG", "") not in ("", "0")

# Names of the kernels that could not be loaded as object code and run through numba.njit.
fallbacks: set[str] = set()

# LLVM is not safe from two threads, and a child must not inherit it in the middle of a call.
# A fork takes locks in the reverse order of their registration. Numba needs that of logging while
# it holds this one, so logging must register first.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Helper:
    """A function that kernels can call."""

    def __init__(self, function: Callable[..., Any], inline: bool = True) -> None:
        self.function, self.inline = function, inline


class Operation(Helper):
    """A helper whose machine code is written in lowering.py."""


class Kernel(Helper):
    """An entry point, specialised at first use on the kinds of its arguments."""

    def __init__(self, function: Callable[..., int | None]) -> None:
        super().__init__(function)
        code = function.__code__
        self._annotations = [
            function.__annotations__.get(name) for name in code.co_varnames[: code.co_argcount]
        ]
        self._entries: dict[TupleKind, Entry] = {}
        self._loaded: tuple[Entry, ...] = ()

    def __call__(self, *args: Any) -> int:
        for entry in self._loaded:
            if (result := entry(args)) != OTHER_KINDS:
                return result
        args, kind = self.specialisation(args)
        if kind not in self._entries:
            _uninterrupted(functools.partial(self._add_entry, kind))
        return self._entries[kind](args)

    def _add_entry(self, kind: TupleKind) -> None:
        with _lock:
            if kind not in self._entries:
                self._entries[kind] = self._build(kind)

    def specialisation(self, args: tuple) -> tuple[tuple, TupleKind]:
        """Return the arguments in canonical form, and their kinds."""
        pairs = [canonical(*pair) for pair in zip(args, self._annotations, strict=True)]
        kinds: tuple[Kind, ...] = tuple(kind for _, kind in pairs)
        return tuple(arg for arg, _ in pairs), TupleKind(tuple, kinds)

    def _build(self, kind: TupleKind) -> Entry:
        from fastml._runtime import loader

        if not DEBUG:
            if native := loader.load(self.function, kind):
                entry = functools.partial(native, tuple(identities(kind)))
                self._loaded = (entry, *self._loaded)
                return entry
            fallbacks.add(self.function.__qualname__)
        from fastml._runtime import compiler

        return compiler.jit(self.function, kind)


def _uninterrupted(work: Callable[[], None]) -> None:
    """Ctrl-C ends the wait and not the work, since Numba cannot recover from it half-way."""
    failures: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            work()
        except BaseException as failure:
            failures.append(failure)
        done.set()

    try:
        threading.Thread(target=run, name="fastml-compile", daemon=False).start()
    except RuntimeError:  # Python is shutting down
        run()
    done.wait()
    if failures:
        raise failures[0]


def kernel(function: Function) -> Function:
    """Make a function callable from drivers too. It may return an int, and frees the GIL."""
    return cast(Function, Kernel(function))


def helper(function: Function) -> Function:
    """Make a function, or a method of a NamedTuple that has fields, callable from kernels."""
    return cast(Function, Helper(function))


def subroutine(function: Function) -> Function:
    """Make a helper that is never inlined: a rare path, or a loop that needs every register."""
    return cast(Function, Helper(function, inline=False))


def operation(function: Function) -> Function:
    """Declare a vector operation."""
    return cast(Function, Operation(function))
