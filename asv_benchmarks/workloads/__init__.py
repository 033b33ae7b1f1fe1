"""The workloads: each module here has a table of them, WORKLOADS.

Each workload has a loss, so that no speed is bought with a worse answer.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

SKLEARN = ("scikit-learn",)
WITH_INTELEX = (*SKLEARN, "intelex")


class Workload(NamedTuple):
    # Given a library's name, returns the call to time and a function that gives its result's loss.
    prepare: Callable
    peers: tuple[str, ...]
    # The least ratios to reach: over the best peer, and over scikit-learn.
    targets: tuple[float, float] = (1, 1)
    family: str = ""


def workload(job, *args, peers=WITH_INTELEX, targets=(1, 1), **options):
    """`job(*args, library, **options)` prepares it."""
    return Workload(partial(job, *args, **options), peers, targets)


WORKLOADS = {
    name: entry._replace(family=found.name.replace("_", " "))
    for found in pkgutil.iter_modules(__path__)
    for name, entry in importlib.import_module(f"{__name__}.{found.name}").WORKLOADS.items()
}
