"""Rules for parameters, which each estimator declares in a table."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        description = f"{self.description} or {other.description}"
        return Rule(description, lambda value: self.accepts(value) or other.accepts(value))

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}.")


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _is_real(value: Any) -> bool:
    return _is_integer(value) or isinstance(value, float | np.floating)


def integer(least: int) -> Rule:
    return Rule(f"an int of at least {least}", lambda value: _is_integer(value) and value >= least)


def real(least: float = -math.inf) -> Rule:
    description = "a number" if least == -math.inf else f"a number of at least {least}"
    return Rule(description, lambda value: _is_real(value) and value >= least)


def finite(least: float = -math.inf) -> Rule:
    rule = real(least)
    description = rule.description.replace("a number", "a finite number")
    return Rule(description, lambda value: rule.accepts(value) and math.isfinite(value))


def one_of(*names: str) -> Rule:
    description = f"one of {', '.join(map(repr, names))}" if names[1:] else repr(names[0])
    return Rule(description, lambda value: isinstance(value, str) and value in names)


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
CALLABLE = Rule("a callable", callable)
ARRAY = Rule("an array", lambda value: isinstance(value, list | tuple) or hasattr(value, "shape"))
POSITIVE = Rule("a number above 0", lambda value: _is_real(value) and value > 0)
FINITE_POSITIVE = Rule("a finite number above 0", lambda v: _is_real(v) and 0 < v < math.inf)
SHARE = Rule("above 0 and at most 1", lambda value: _is_real(value) and 0 < value <= 1)
N_JOBS = Rule("an int other than 0", lambda value: _is_integer(value) and value != 0) | NONE
VERBOSE = BOOLEAN | integer(0)
MEMORY = NONE | Rule(
    "a joblib.Memory or a path",
    lambda value: isinstance(value, str) or hasattr(value, "cache") or hasattr(value, "__fspath__"),
)
RANDOM_STATE = (
    integer(0)
    | NONE
    | Rule(
        "a NumPy Generator or RandomState",
        lambda value: isinstance(value, np.random.Generator | np.random.RandomState),
    )
)


def make_rng(random_state: Any) -> "np.random.Generator":
    """As in scikit-learn, None draws on NumPy's global state, which `np.random.seed` sets."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng((random_state or np.random).randint(2**31 - 1, size=4))
    return np.random.default_rng(random_state)


def permutation(count: int, random_state: Any) -> Any:
    """RandomState's stream never changes, so a seed means one order, which is scikit-learn's."""
    if isinstance(random_state, int | np.integer):
        is_short = random_state < 2**32
        random_state = (np.random.RandomState if is_short else np.random.default_rng)(random_state)
    return (random_state or np.random).permutation(count)
