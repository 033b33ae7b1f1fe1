"""What the shared contract tests must know of a class, beyond its scikit-learn tags.

Each module here has a table, TRAITS, from class name to Traits. The tags say whether a class takes
sparse input, NaN (`allow_nan`) and text columns (`string`).
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple


class Traits(NamedTuple):
    # Parameters that keep the tests quick, or that the class cannot do without.
    params: dict = {}  # noqa: RUF012
    # Parameters whose default is not the namesake's. docs/scikit-learn.md gives the reasons.
    own_defaults: tuple[str, ...] = ()
    # Turns the tests' labels 0, 1 and 2 into a target that the class takes.
    target: Callable = lambda y: y
    # The changes to X that leave predictions as they are: "origin" (of one column) and "unit" (of
    # all). A penalty or a count, say, has a meaning in the user's units.
    indifferent_to: tuple[str, ...] = ("origin", "unit")
    # How far answers may move with those changes or with the form of X, as a share of the largest.
    tolerance: float = 1e-5
    # Forms of X, by their names in the contract tests, that mean something else to this class.
    other_meanings: tuple[str, ...] = ()
    # Kinds of bad input, by their names in the contract tests, that are good for this class.
    accepts: tuple[str, ...] = ()


_TABLE = {
    name: entry
    for found in pkgutil.iter_modules(__path__)
    for name, entry in importlib.import_module(f"{__name__}.{found.name}").TRAITS.items()
}


def of(cls):
    return _TABLE.get(cls.__name__, Traits())
