"""The cost of several models that took different numbers of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml._runtime.kinds import Array


def sum_histories(histories: Sequence[Any]) -> Array:
    """A model that has stopped keeps its last cost."""
    total = np.zeros(max(map(len, histories)))
    for history in histories:
        total[: len(history)] += history
        total[len(history) :] += history[-1]
    return total
