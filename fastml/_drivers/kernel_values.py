"""Kernel functions on a fixed set of rows, dense or sparse."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels import kernel_values
from fastml._kernels.kernel_values import (
    GAUSSIAN,
    GAUSSIAN_BY_DIFFERENCES,
    LINEAR,
    POLYNOMIAL,
    PRECOMPUTED,
    SIGMOID,
)
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT, SQUARE
from fastml._kernels.tile import BATCH
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import checkpoint, run_blocks
from fastml._runtime.vector import MOST_LANES, lanes_of

_KINDS = {
    "linear": LINEAR,
    "poly": POLYNOMIAL,
    "sigmoid": SIGMOID,
    "rbf": GAUSSIAN,
    "precomputed": PRECOMPUTED,
}
# A group of panels has at most this size and count, so that it stays in L2.
_GROUP_BYTES, _MOST_PANELS = 1 << 18, 8
# The tile is the quicker for a column of a sparse matrix that is this full.
_DENSE_SHARE = 0.2
# So many more columns may be kept dense because their values are too large for products.
_MOST_LARGE_COLUMNS = 64
# Products give a Gaussian's exponent with an error of eps times the half norms, up to these.
_LARGEST_HALF = {4: 32.0, 8: 1e4}


class Kernel(NamedTuple):
    """A kernel function. Unless it `keeps_origin`, a linear one is taken about the rows' centre."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1
    keeps_origin: bool = False


class Gram:
    """The rows of X, centred and scaled for a kernel function, in one floating-point type."""

    def __init__(self, X: Any, kernel: Kernel, dtype: Any) -> None:
        self.kernel, self.dtype = kernel, np.dtype(dtype)
        self.lanes, self.kind = lanes_of(dtype), _KINDS[kernel.name]
        factor = {GAUSSIAN: 2 * kernel.gamma / math.log(2), LINEAR: 1, PRECOMPUTED: 1}
        self.scale = math.sqrt(factor.get(self.kind, kernel.gamma))
        self.places: Array | None = None
        self.n_dense, self.n_sparse = X.shape[1], 0
        if not isinstance(X, np.ndarray):
            self._place_columns(X)
        self.centre = np.zeros(self.n_dense)
        if self.kind == GAUSSIAN or (self.kind == LINEAR and not kernel.keeps_origin):
            # The median of a sample: outliers leave it alone, and subtracting it is often exact.
            sample = self._split(X[:: X.shape[0] // 64 + 1])[0]
            self.centre = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
        self.rows = self.prepare(X)
        self.halves = self.rows.halves.astype(np.float64)
        if self.kind == GAUSSIAN and self.halves.max() > _LARGEST_HALF[self.dtype.itemsize]:
            self.kind = GAUSSIAN_BY_DIFFERENCES
            self.rows = self.rows._replace(halves=self._halves(self.rows.dense, self.rows.sparse))
        term = SQUARE if self.kind == GAUSSIAN_BY_DIFFERENCES else PRODUCT
        self.function = kernel_values.Function(self.kind, kernel.coef0, kernel.degree, term)
        self.depth = 0 if self.kind == PRECOMPUTED else self.n_dense
        # Nanoseconds for one value.
        columns = self.depth + 3 * len(self.rows.sparse.values) / X.shape[0]
        self.cost = (columns + 20) * self.dtype.itemsize / 200

    def _place_columns(self, X: Any) -> None:
        """Give dense columns places below 0 and sparse ones above. The unused all have 0."""
        require_memory(12 * X.shape[1], f"A table of {X.shape[1]:,} columns")
        counts = np.bincount(X.indices, minlength=X.shape[1])
        is_dense = counts >= _DENSE_SHARE * X.shape[0]
        if self.kind == GAUSSIAN:
            limit = math.sqrt(2 * _LARGEST_HALF[8]) / max(self.scale, 1e-30)
            large = np.flatnonzero(np.abs(X.data, dtype=np.float64) > limit)
            columns = X.indices[large[np.argsort(-np.abs(X.data[large]))]]
            firsts = np.sort(np.unique(columns, return_index=True)[1])
            is_dense[columns[firsts[:_MOST_LARGE_COLUMNS]]] = True
        is_dense[counts.argmax()] = True  # the tile needs one
        dense, sparse = np.flatnonzero(is_dense), np.flatnonzero((counts > 0) & ~is_dense)
        self.places = np.zeros(X.shape[1], np.int32)
        self.places[dense] = ~np.arange(len(dense))
        self.places[sparse] = 1 + np.arange(len(sparse))
        self.n_dense, self.n_sparse = len(dense), len(sparse) + 1

    def _split(self, X: Any) -> tuple[Array, Csr]:
        """Return the dense part as it is, and the sparse part scaled."""
        n_rows = X.shape[0]
        if self.places is None:
            none = Csr(
                np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, self.dtype)
            )
            return X if isinstance(X, np.ndarray) else X.toarray(), none
        if isinstance(X, np.ndarray):
            import scipy.sparse as sp

            X = sp.csr_array(X)
        places = self.places.take(X.indices)
        in_dense, in_sparse = np.flatnonzero(places < 0), np.flatnonzero(places >= 0)
        dense_starts = np.searchsorted(in_dense, X.indptr)
        dense = np.zeros((n_rows, self.n_dense), X.dtype)
        owners = np.repeat(np.arange(n_rows), np.diff(dense_starts))
        dense[owners, ~places[in_dense]] = X.data[in_dense]
        values = np.multiply(X.data[in_sparse], self.scale, dtype=np.float64).astype(self.dtype)
        return dense, Csr(X.indptr - dense_starts, places[in_sparse], values)

    def origin(self) -> Array:
        """Return the point about which the rows were centred."""
        if self.places is None:
            return self.centre
        origin = np.zeros(len(self.places))
        origin[self.places < 0] = self.centre
        return origin

    def prepare(self, X: Any) -> kernel_values.Rows:
        """Put rows in the form in which they can be probes."""
        with np.errstate(over="ignore"):
            dense, sparse = self._split(X)
            if self.kind == PRECOMPUTED:
                dense = dense.astype(self.dtype, copy=False)
                return kernel_values.Rows(dense, sparse, np.zeros(len(dense), self.dtype))
            moved = np.empty(dense.shape, self.dtype)
            kernel_values.move(dense, self.centre, self.scale, moved)
            return kernel_values.Rows(moved, sparse, self._halves(moved, sparse))

    def _halves(self, dense: Array, sparse: Csr) -> Array:
        halves = np.empty(len(dense), self.dtype)
        with_dense = int(self.kind != GAUSSIAN_BY_DIFFERENCES)
        kernel_values.halve_norms(PRODUCT, dense, sparse, with_dense, halves)
        return halves

    @functools.cached_property
    def sizes(self) -> Array:
        """A size for each row, such that no value is above the product of two sizes."""
        with np.errstate(over="ignore"):
            if self.kind == LINEAR:
                return np.sqrt(2 * self.halves)
            if self.kind == POLYNOMIAL:
                return (2 * self.halves + abs(self.kernel.coef0)) ** (self.kernel.degree / 2)
        if self.kind == PRECOMPUTED:
            return np.sqrt(np.abs(self.rows.dense.diagonal(), dtype=np.float64))
        return np.ones(len(self.halves))

    def rounding(self) -> float:
        """Return the error to expect in a value, as a share of its rows' sizes."""
        eps = float(np.finfo(self.dtype).eps)
        if self.kind == POLYNOMIAL:
            return eps * max(1, self.kernel.degree)
        if self.kind in (SIGMOID, GAUSSIAN, GAUSSIAN_BY_DIFFERENCES):
            # float32 rounds the rows themselves. In float64 only their products lose anything.
            halves = self.halves if self.dtype == np.float32 else self.rows.halves
            return eps * max(1, math.sqrt(halves.mean()))
        return eps

    def job(self, chosen: Array, probes: kernel_values.Rows, which: Array) -> kernel_values.Job:
        checkpoint()
        lanes, dtype, n_panels, n_slots = self.lanes, self.dtype, 1, 1
        if self.n_sparse:
            starts = probes.sparse.starts
            n_slots += min(lanes * int((starts[which + 1] - starts[which]).max()), self.n_sparse)
        else:
            fitting = _GROUP_BYTES // ((self.depth + 1) * lanes * dtype.itemsize)
            n_panels = max(1, min(fitting, _MOST_PANELS, -(-len(which) // lanes)))
        ends = n_panels * self.depth, n_panels * (self.depth + 1), -BATCH - 1
        space = aligned_zeros((ends[1] + n_slots + BATCH + 1, lanes), dtype)
        scratch = kernel_values.Scratch(
            panels=space[: ends[0]].reshape(n_panels, self.depth, lanes),
            halves=space[ends[0] : ends[1]].reshape(-1),
            slots=np.zeros(self.n_sparse, np.int32),
            spread=space[ends[1] : ends[2]],
            values=space[ends[2] :],
        )
        return kernel_values.Job(self.function, self.rows, chosen, probes, which, scratch)

    def fill(self, chosen: Array, which: Array, places: Array, out: Array, column: int = 0) -> None:
        """Set out[places[i], column + j] to the value of rows chosen[i] and which[j]."""

        def work(block: slice) -> None:
            kernel_values.fill(
                self.job(chosen, self.rows, which[block]), places, out, column + block.start
            )

        run_blocks(work, len(which), self.cost * len(chosen), MOST_LANES)

    def add_sums(self, chosen: Array, coefs: Array, which: Array, out: Array) -> None:
        """Add to out[j] the values of the chosen rows with row which[j], weighted by coefs."""
        starts, output = np.array([0, len(chosen)]), np.zeros((1, 1), np.int64)
        expansion = kernel_values.Expansion(coefs.astype(self.dtype)[None], starts, output)

        def work(block: slice) -> None:
            job = self.job(chosen, self.rows, which[block])
            kernel_values.add_sums(job, expansion, out[None], block.start)

        run_blocks(work, len(which), self.cost * len(chosen), MOST_LANES)
