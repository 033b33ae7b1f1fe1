"""A Gaussian whose covariance is low rank plus diagonal: the model of PCA and factor analysis."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks, slices

_STEP_VALUES = 1 << 16


class LowRankGaussian(NamedTuple):
    """(x - mean) / scales has `variances` along orthonormal `axes`, and `noise` across them."""

    mean: Array
    scales: Array
    axes: Array
    variances: Array
    noise: float

    def covariance(self) -> Array:
        return self._power(1)

    def precision(self) -> Array:
        return self._power(-1)

    def _power(self, exponent: int) -> Array:
        require_memory(16 * len(self.mean) ** 2, f"A matrix for {len(self.mean):,} columns")
        across = self.noise**exponent if len(self.axes) < len(self.mean) else 0
        with blas.allowed_threads():
            matrix = (self.axes.T * (self.variances**exponent - across)) @ self.axes
        matrix[np.diag_indices_from(matrix)] += across
        return matrix * self.scales**exponent * self.scales[:, None] ** exponent

    def log_densities(self, X: Any) -> Array:
        (k, width), out = self.axes.shape, np.empty(X.shape[0])
        scaled = self.axes / self.scales

        def run(block: slice) -> None:
            for rows in slices(block.start, block.stop, _STEP_VALUES // width + 16):
                offsets = X[rows] - self.mean
                along = offsets @ scaled.T
                out[rows] = along**2 @ (1 / self.variances)
                if k < width:  # by subtracting vectors, not squares, which would cancel
                    offsets /= self.scales
                    offsets -= along @ self.axes
                    out[rows] += np.einsum("ij,ij->i", offsets, offsets) / self.noise

        with blas.one_thread():
            if isinstance(X, np.ndarray) or X.nnz > X.shape[0] * width / 20 or width < 100:
                run_blocks(run, X.shape[0], width * (3 + k / 10))
            else:
                out = self._sparse_squares(X, scaled)
        log_volume = np.log(self.variances).sum() + 2 * np.log(self.scales).sum()
        log_volume += width * math.log(math.tau) + (width - k) * math.log(self.noise)
        return -(out + log_volume) / 2

    def _sparse_squares(self, X: Any, scaled: Array) -> Array:
        """Columns far from zero are centred in earnest, and the rest by expanding the square."""
        from fastml._drivers.moments import shifted

        spreads = (self.variances @ self.axes**2 + self.noise) * self.scales**2
        origin = np.where(self.mean**2 > 16 * spreads, self.mean, 0)
        X, mean = shifted(X, origin).astype(float), self.mean - origin
        along = linear.scores(X, scaled, centre=mean) ** 2
        weights = self.scales**-2
        squares = X.power(2) @ weights - 2 * (X @ (mean * weights)) + mean**2 @ weights
        return (
            along @ (1 / self.variances) + np.maximum(squares - along.sum(axis=1), 0) / self.noise
        )
