"""A mixture of Gaussians, and the passes over rows that score it and gather its statistics."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.linear import packed_width, padded
from fastml._drivers.moments import Moments
from fastml._kernels import mixture
from fastml._kernels.gram import TILE_COLUMNS
from fastml._kernels.mixture import BATCH, STRIP
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks, run_rows, slices
from fastml._runtime.vector import DOUBLES, MOST_LANES

_NO_LABELS = np.zeros(0, np.int32)
# Each row times itself, by the number of dimensions that scatters have.
_PRODUCTS = {1: "ci,ci->c", 2: "ci,ci->ci", 3: "ci,cj->cij"}


class Mixture(NamedTuple):
    """Spreads are matrices, of which tied components have one, or else rows of diagonals."""

    weights: Array
    means: Array
    covariances: Array
    roots: Array  # upper triangles U of the precisions U U'
    precisions: Array

    @property
    def is_diagonal(self) -> bool:
        return self.roots.ndim == 2


class Statistics(NamedTuple):
    log_likelihood: float
    masses: Array
    means: Array
    scatters: Array  # about those means; matrices, diagonals or traces

    def merge(self, other: "Statistics") -> "Statistics":
        own, new = (
            Moments(part.masses, part.means, np.zeros_like(part.means), part.scatters)
            for part in (self, other)
        )
        gaps, (masses, anchors, shifts) = own.gaps(new), own.merged_means(new)
        between = np.einsum(_PRODUCTS[self.scatters.ndim], gaps, gaps)
        total = self.log_likelihood + other.log_likelihood
        return Statistics(total, masses, anchors + shifts, self.scatters + other.scatters + between)


class Scores(NamedTuple):
    log_densities: Array
    labels: Array
    responsibilities: Array


def _components(model: Mixture) -> mixture.Components:
    k, width = model.means.shape
    means = np.zeros((k + DOUBLES, width))
    means[:k] = model.means
    if model.is_diagonal:
        diagonals, factors, precisions = (
            model.roots,
            model.roots[:, None],
            model.precisions[:, None],
        )
    else:
        diagonals, precisions = np.einsum("cjj->cj", model.roots), model.precisions
        factors = np.zeros((len(model.roots), padded(width, STRIP), width))

        def transpose(block: slice) -> None:
            for band in slices(block.start, block.stop, 32):
                factors[:, band, : band.stop] = model.roots[:, : band.stop, band].mT

        run_blocks(transpose, width, len(factors) * width, 32)
    log_peaks = np.log(np.maximum(model.weights, 1e-300)) + np.log(diagonals).sum(axis=1)
    factors, precisions = (np.ascontiguousarray(part, float) for part in (factors, precisions))
    log_peaks -= width * math.log(math.tau) / 2
    return mixture.Components(int(model.is_diagonal), means, factors, precisions, log_peaks)


def _batch(model: Mixture, n_rows: int) -> mixture.Batch:
    (k, width), size = model.means.shape, min(padded(n_rows, DOUBLES), BATCH)
    return mixture.Batch(
        np.zeros((size + DOUBLES, width)),
        aligned_zeros((size // DOUBLES, width, DOUBLES), float),
        np.empty(size, np.int64),
        np.empty((size, width + 1), np.int32),
        np.zeros((k, BATCH)),
        np.empty(size),
        np.empty((0, 0) if model.is_diagonal else (width, width)),
        np.empty(width),
    )


def _row_cost(model: Mixture) -> float:
    k, width = model.means.shape
    return 5 + width + k * (3 + width * (0.1 if model.is_diagonal else 0.1 + 0.025 * width))


def score(model: Mixture, X: Array, labelled: bool = False, dtype: Any = None) -> Scores:
    """Labels are given on request, and responsibilities if they have a type."""
    n_rows, k, components = len(X), len(model.means), _components(model)
    if dtype:
        require_memory(4 * n_rows * k, "The probabilities of these rows")
    shares = np.empty((n_rows if dtype else 0, k), dtype or X.dtype)
    found = Scores(np.empty(n_rows), np.empty(n_rows * labelled, np.int64), shares)

    def run(rows: slice) -> None:
        batch = _batch(model, rows.stop - rows.start)
        mixture.score_rows(X[rows], components, batch, *(part[rows] for part in found))

    run_blocks(run, n_rows, _row_cost(model), BATCH)
    return found


def gather(model: Mixture, X: Array, weights: Array, labels: Array = _NO_LABELS) -> Statistics:
    """Sum the rows by their responsibilities, or by their labels."""
    (k, width), components = model.means.shape, _components(model)
    stride, height = packed_width(width, float), 1 if model.is_diagonal else width + TILE_COLUMNS

    def run(rows: slice) -> mixture.Totals:
        sums, products = np.zeros((k, stride)), aligned_zeros((k, height, stride), float)
        totals = mixture.Totals(np.zeros(1), np.zeros(k), sums, products)
        chosen = np.empty(BATCH, np.int64), np.empty(BATCH)
        tiles = aligned_zeros((BATCH + 1, stride), float), np.empty(TILE_COLUMNS * MOST_LANES)
        members = mixture.Members(*chosen, *tiles, _NO_LABELS, np.zeros((0, 0)))
        batch = _batch(model, rows.stop - rows.start)
        mixture.add_rows(X[rows], weights[rows], labels[rows], components, batch, members, totals)
        return totals

    total, masses, sums, products = sum_blocks(
        run, len(X), 2 * _row_cost(model), k * height * stride
    )
    shifts = sums[:, :width] / np.where(masses > 0, masses, 1)[:, None]
    if model.is_diagonal:
        scatters = np.maximum(products[:, 0, :width] - shifts * sums[:, :width], 0)
    else:
        scatters = np.empty((k, width, width))
        run_rows(mixture.fill_scatters, 2 * width**2, products, sums, shifts, scatters)
    return Statistics(float(total[0]), masses, model.means + shifts, scatters)


def sample(model: Mixture, count: int, rng: "np.random.Generator") -> tuple[Array, Array]:
    """Return rows, component by component, and their labels."""
    counts = rng.multinomial(count, model.weights / model.weights.sum())
    X = rng.standard_normal((count, model.means.shape[1]))
    for c, rows in enumerate(np.split(X, np.cumsum(counts)[:-1])):
        root = model.roots[c % len(model.roots)]
        rows[:] = model.means[c] + (
            rows / root if model.is_diagonal else rows @ np.linalg.inv(root)
        )
    return X, np.arange(len(counts)).repeat(counts)
