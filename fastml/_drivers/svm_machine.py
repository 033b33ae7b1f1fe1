"""The decisions of a trained kernel machine: sums over support vectors, plus intercepts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers import linear
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._kernels import kernel_values
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import MOST_LANES

# float32 rows get float32 arithmetic where it saves much, and errs by less than this share of the
# margin, or of the targets' spread.
_FLOAT32_ERROR = 1e-3
_WORTH_FLOAT32 = 256


def pair_numbers(n_groups: int) -> Array:
    """Return the pair in which class c's row r of coefficients counts, as numbers[c, r].

    Row r is against class r if r < c, and else against r + 1. Regression has one group and one row.
    """
    if n_groups == 1:
        return np.zeros((1, 1), np.int64)
    own, row = np.arange(n_groups)[:, None], np.arange(n_groups - 1)
    first, second = np.minimum(own, row), np.maximum(own, row + 1)
    return first * (2 * n_groups - first - 3) // 2 + second - 1


class Machine:
    """For the linear kernel, `vectors` are the weights. For a precomputed one they are not used,
    and each row of X holds its values with the support vectors.
    """

    def __init__(
        self,
        vectors: Any,
        kernel: Kernel,
        coefs: Array,
        counts: Array,
        intercepts: Array,
        unit: float,
    ) -> None:
        self.vectors, self.kernel, self.intercepts, self.unit = vectors, kernel, intercepts, unit
        starts = np.append(0, np.cumsum(counts))
        self.expansion = kernel_values.Expansion(coefs, starts, pair_numbers(len(counts)))
        self.everyone = np.arange(coefs.shape[1])
        self._prepared: dict[Any, tuple[Gram, kernel_values.Expansion]] = {}

    def _in(self, dtype: Any) -> tuple[Gram, kernel_values.Expansion]:
        if dtype not in self._prepared:
            coefs = np.ascontiguousarray(self.expansion.coefs, dtype)
            prepared = Gram(self.vectors, self.kernel, dtype)
            self._prepared[dtype] = prepared, self.expansion._replace(coefs=coefs)
        return self._prepared[dtype]

    @functools.cached_property
    def suits_float32(self) -> bool:
        if len(self.everyone) < _WORTH_FLOAT32 or self.kernel.name != "rbf" or self.unit < 1e-20:
            return False
        spread = np.sqrt(np.square(self.expansion.coefs).sum(axis=1).max())
        return (
            spread < 1e20
            and self._in(np.float32)[0].rounding() * spread < _FLOAT32_ERROR * self.unit
        )

    @functools.cached_property
    def doubts(self) -> Array:
        """How far float32 could put each pair's decision out, if all its errors had one sign."""
        coefs, starts, numbers = self.expansion
        totals, vectors = np.zeros(len(self.intercepts)), self._in(np.float32)[0]
        for first, stop, pairs in zip(starts, starts[1:], numbers, strict=False):
            totals[pairs] += np.abs(coefs[:, first:stop]).sum(axis=1)
        return totals[:, None] * vectors.rounding() * 2 * (1 + math.sqrt(vectors.halves.mean()))

    def _decide_signs(self, X: Any) -> Array:
        """Return decisions with the signs that float64 gives, mostly at the speed of float32."""
        decisions = self.decide(X, np.float32)
        if len(unsure := np.flatnonzero((np.abs(decisions) <= self.doubts).any(axis=0))):
            decisions[:, unsure] = self.decide(X[unsure], np.float64)
        return decisions

    def decide(self, X: Any, dtype: Any) -> Array:
        """Return decisions[pair, row] on the calling thread."""
        if self.kernel.name == "linear":
            return linear.scores(X, self.vectors, self.intercepts).T
        out = np.empty((len(self.intercepts), X.shape[0]))
        out[:] = self.intercepts[:, None]
        if self.kernel.name == "precomputed":
            coefs, starts, numbers = self.expansion
            for first, stop, pairs in zip(starts, starts[1:], numbers, strict=False):
                out[pairs] += np.einsum("cj,ij->ci", coefs[:, first:stop], X[:, first:stop])
        elif len(self.everyone):
            vectors, expansion = self._in(dtype)
            job = vectors.job(self.everyone, vectors.prepare(X), np.arange(X.shape[0]))
            kernel_values.add_sums(job, expansion, out, 0)
        return out

    def _row_cost(self, X: Any, dtype: Any) -> float:
        if self.kernel.name == "linear":
            return linear.row_cost(X, len(self.intercepts))
        is_given = self.kernel.name == "precomputed" or not len(self.everyone)
        value = 1 if is_given else self._in(dtype)[0].cost
        return len(self.everyone) * (value + 0.1 * len(self.expansion.coefs))

    def apply(
        self, X: Any, finish: Callable[[Array], Array], width: int, needs_signs_only: bool = False
    ) -> Array:
        """Return `finish(decisions)`, which has `width` values for each row, block by block."""
        n_rows = X.shape[0]
        require_memory(8 * width * n_rows, f"{width:,} results for each row")
        is_screened = needs_signs_only and X.dtype == np.float64 and n_rows > MOST_LANES
        dtype = (
            np.float32
            if (X.dtype == np.float32 or is_screened) and self.suits_float32
            else np.float64
        )
        is_screened = is_screened and dtype == np.float32
        cost = self._row_cost(X, dtype) + 3 * len(self.intercepts) + 20

        def work(block: slice) -> Array:
            rows = X if block.stop - block.start == n_rows else X[block]
            return finish(self._decide_signs(rows) if is_screened else self.decide(rows, dtype))

        parts = run_blocks(work, n_rows, cost, 2 * MOST_LANES, "predict")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
