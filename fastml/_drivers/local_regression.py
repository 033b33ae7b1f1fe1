"""Locally weighted regression: at x, a linear fit under the weights exp(-|x_i - x|^2 / (2 tau^2)).

What is fitted is the residual of one plane through all the rows, with a ridge on the slopes that is
too faint to matter where there are rows. Where there are none, or they are tied, it leaves the
level of the nearest rows and the slopes of that plane.
"""

from typing import NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.kd_tree import KDTree
from fastml._drivers.least_squares_rows import Data, summarise
from fastml._drivers.results import ALL_VISIBLE
from fastml._drivers.screening import EUCLIDEAN
from fastml._kernels import local_sums
from fastml._kernels.kd_build import LEAF
from fastml._kernels.kd_search import STACK
from fastml._kernels.local_sums import Queries
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import DOUBLES

# The weight of the ridge, as a share of all the rows' weight.
_RIDGE = 1e-12
# The most rows that are left out in turn to judge a bandwidth.
_MOST_LEFT_OUT = 2000


class Rows(NamedTuple):
    """All in float64. No weight is zero."""

    X: Array
    Y: Array
    weights: Array


def global_slopes(rows: Rows) -> Array:
    from fastml._drivers import least_squares

    data = Data(*rows, centred=True)
    with blas.one_thread():
        return least_squares.fit(data, summarise(data), np.zeros(rows.Y.shape[1])).coef.T


def merge_copies(rows: Rows) -> Rows:
    """Return the distinct rows in order, each with the weight of all its copies."""
    both = np.hstack([rows.X, rows.Y])
    both = both[order := np.lexsort(both.T[::-1])]
    firsts = np.flatnonzero(np.append(True, (both[1:] != both[:-1]).any(axis=1)))
    kept = order[firsts]
    return Rows(rows.X[kept], rows.Y[kept], np.add.reduceat(rows.weights[order], firsts))


class Smoother:
    def __init__(self, rows: Rows, slopes: Array) -> None:
        (X, Y, weights), self.rows, self.slopes = rows, rows, slopes
        require_memory(
            160 * (X.shape[1] + 1) * (X.shape[1] + 1 + Y.shape[1]), "A local fit on so many columns"
        )
        self.search, self.origin = KDTree.build(EUCLIDEAN, X), X[0]
        self.variances = np.average((X - np.average(X - X[0], 0, weights) - X[0]) ** 2, 0, weights)
        self.level = Y[0]
        tree = self.search.tree
        values = np.zeros((len(tree.leaves) * LEAF, 1 + Y.shape[1]))
        values[: len(X)] = np.column_stack([weights / weights.sum(), Y - self._plane(X)])[tree.rows]
        self.values = np.ascontiguousarray(
            values.reshape(len(tree.leaves), LEAF, -1).transpose(0, 2, 1)
        )

    def _plane(self, X: Array) -> Array:
        return linear.scores(X, self.slopes, self.level, centre=self.origin)

    def predict(self, X: Array, bandwidth: float) -> Array:
        anchors = self.rows.X[self.search.nearest(X, 1, ALL_VISIBLE).rows[:, 0]]
        queries = Queries(anchors, X - anchors, np.full(len(X), -1), np.zeros(len(X)))
        return self._plane(X) + self._residuals(queries, bandwidth, "predict")

    def _residuals(self, queries: Queries, bandwidth: float, label: str = "") -> Array:
        n_inputs, n_targets = 1 + self.rows.X.shape[1], self.rows.Y.shape[1]
        square = float(np.clip(bandwidth, 1e-150, 1e150)) ** 2
        shape, out = (n_inputs, n_inputs + n_targets), np.empty((len(queries.own), n_targets))
        ridge = _RIDGE * np.where(self.variances > 0, np.minimum(self.variances, square), square)
        diagonal = np.arange(1, n_inputs)

        def fit(block: slice) -> None:
            own, sums = (
                Queries(*(part[block] for part in queries)),
                np.empty((len(out[block]), *shape)),
            )
            terms = aligned_zeros((shape[1] + 1, LEAF), float)
            terms[0] = 1
            totals = aligned_zeros((*shape, DOUBLES), float)
            scratch = local_sums.Scratch(
                np.empty((STACK + 1, 2), np.int64), terms[:-1], terms[-1], totals
            )
            local_sums.fill_sums(self.search.tree, self.values, own, 0.5 / square, scratch, sums)
            with np.errstate(over="ignore"):  # the sums are in units of the anchor's weight
                remoteness = np.minimum(
                    np.einsum("ij,ij->i", own.gaps, own.gaps) / (2 * square), 80
                )
                stiffness = np.minimum(np.exp(remoteness)[:, None] * ridge, 1e300)
            matrices = sums[..., :n_inputs] + np.triu(sums[..., :n_inputs], 1).transpose(0, 2, 1)
            matrices[:, diagonal, diagonal] = (
                matrices[:, diagonal, diagonal] * (1 + 1e-14) + stiffness
            )
            scales = 1 / np.sqrt(matrices.diagonal(0, 1, 2))[..., None]
            coef = scales * np.linalg.solve(
                matrices * scales * scales.transpose(0, 2, 1), sums[..., n_inputs:] * scales
            )
            out[block] = coef[:, 0] + np.einsum("ij,ijk->ik", own.gaps, coef[:, 1:])

        with np.errstate(divide="ignore"):
            nearby = np.minimum(7 * np.sqrt(square / self.variances), 1).prod()
        cost = (
            1000
            + (200 + nearby * len(self.rows.X)) * (2 + 0.05 * shape[0] * shape[1])
            + 0.05 * n_inputs**3
        )
        with blas.one_thread():
            run_blocks(fit, len(out), cost, label=label)
        return out

    def best_bandwidth(self) -> float:
        """Return the tau with the least leave-one-out error, for rows whose copies are merged."""
        X, Y, weights = self.rows
        if (widest := 8 * np.sqrt(self.variances.sum())) == 0:
            return 1.0
        chosen, queries = self._left_out()
        wanted, errors = Y[chosen] - self._plane(X[chosen]), {}

        def error(tau: float) -> float:
            if tau not in errors:
                errors[tau] = weights[chosen] @ ((self._residuals(queries, tau) - wanted) ** 2).sum(
                    axis=1
                )
            return errors[tau]

        # Narrow kernels are cheap, so the search widens until the error is well past its least.
        best = tau = widest / 2.0 ** np.ceil(np.log2(widest / self._narrowest(chosen)))
        ample = self._ample(chosen)
        while tau < widest and (tau < max(8 * best, ample) or error(tau) < 1.05 * error(best)):
            tau *= 2
            best = tau if error(tau) <= error(best) * (1 + 1e-9) else best
        for factor in 2**0.5, 2**0.25, 2**0.125:
            best = min(
                (best, best / factor, min(best * factor, widest)),
                key=lambda t: error(t) * (1 - 1e-9 * (t == best)),
            )
        return float(best)

    def _left_out(self) -> tuple[Array, Queries]:
        """Choose rows, and make queries that leave each one out.

        A row goes with all its copies, which would else vouch for it. But where the same x has
        other targets too, equal ones are true repeats, and only one unit of weight goes.
        """
        X, _, weights = self.rows
        chosen = np.unique(
            np.linspace(0, len(X) - 1, min(len(X), _MOST_LEFT_OUT)).round().astype(int)
        )
        distances, found = self.search.nearest(X[chosen], 2, ALL_VISIBLE)
        others = np.where(found[:, 0] == chosen, found[:, 1], found[:, 0])
        kept = np.where(~distances.any(axis=1), weights[chosen] - min(weights.min(), 1), 0)
        places = np.argsort(self.search.tree.rows)[chosen]
        return chosen, Queries(X[others], X[chosen] - X[others], places, kept / weights.sum())

    def _ample(self, chosen: Array) -> float:
        """Return the usual distance within which there are several rows for each coefficient.

        Below it, the error has a hump where the local fits only just pass through their rows.
        """
        X = self.rows.X
        count = min(4 * (X.shape[1] + 1), len(X))
        squares = self.search.nearest(X[chosen[::8]], count, ALL_VISIBLE).distances.max(axis=1)
        return float(np.sqrt(np.median(squares)))

    def _narrowest(self, chosen: Array) -> float:
        """Return a part of the usual distance between distinct points."""
        X = self.rows.X
        is_new = np.append(True, (X[1:] != X[:-1]).any(axis=1))
        search = self.search if is_new.all() else KDTree.build(EUCLIDEAN, X[is_new])
        squares = search.nearest(X[chosen], 2, ALL_VISIBLE).distances.max(axis=1)
        return max(float(np.sqrt(np.median(squares))) / 2, 1e-9 * np.sqrt(self.variances.sum()))
