"""A map from dense rows to well-mixed coordinates that keeps near rows near."""

from __future__ import annotations  # or np.random would be imported at once

import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastml._drivers import krylov, screening
from fastml._drivers.flat import Flat
from fastml._drivers.saved_arrays import check_arrays
from fastml._drivers.screening import Measure
from fastml._kernels import projecting, tile
from fastml._kernels.bounds import Bound
from fastml._kernels.codes import Coded, Coder, Screen
from fastml._kernels.terms import PRODUCT
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks, slices
from fastml._runtime.vector import MOST_LANES

# The axes that are kept hold this share of the squared differences between neighbours.
_KEPT_SHARE = 0.8
# The first of them, which hold this share of their variance, are enough to choose lists by.
_HEAD_SHARE = 0.9
# The share of a row's square outside the kept axes that counts towards its distance. It is below
# 1 because near rows agree there too.
_OUTSIDE_SHARE = 0.55
_MOST_EXACT_COLUMNS, _AXES_BLOCK, _POWER_STEPS = 1024, 256, 3


class Projected(NamedTuple):
    points: Array
    squares: Array  # before the projection; inf for a row too far out for float32


def frame(origin: Array, scale: float) -> Screen:
    """Return a screen that only centres and scales."""
    return Screen(Coder(PRODUCT), Bound(0.0, 0.0), origin, scale, 0.0)


@functools.cache
def _byte_screen(width: int, signed: bool) -> Screen:
    screen = screening.byte_screen(frame(np.zeros(width), 1.0), portable=True)
    return screening.for_probes(screen) if signed else screen


def byte_codes(points: Array, signed: bool) -> Coded:
    """Code points as they are, for the panels of a tile if `signed` and else for its rows."""
    return screening.encode_rows(screening.EUCLIDEAN, _byte_screen(points.shape[1], signed), points)


class Projection:
    def __init__(self, measure: Measure, origin: Array, scale: float, axes: Array) -> None:
        self.measure, self.origin, self.scale, self.axes = measure, origin, scale, axes
        self.screen = screening.byte_screen(frame(origin, scale), portable=True)
        coded = byte_codes(axes, signed=True)
        self.coded = projecting.Axes(screening.pack_panels(coded.codes), coded.steps)

    def arrays(self) -> dict[str, Array]:
        return {"origin": self.origin, "scale": np.array([self.scale]), "axes": self.axes}

    @classmethod
    def restore(cls, flat: Flat, arrays: dict[str, Array]) -> Self:
        origin, axes, width = arrays["origin"], arrays["axes"], flat.X.shape[1]
        check_arrays((origin, (width,), np.float64), (axes, (len(axes) or 1, width), np.float32))
        return cls(flat.measure, origin, float(arrays["scale"][0]), axes)

    def __call__(self, X: Array) -> Projected:
        coded = screening.encode_rows(self.measure, self.screen, X)
        points = np.empty((len(X), len(self.axes)), np.float32)

        def run(rows: slice) -> None:
            own, chosen = screening.part_of(coded, rows), np.arange(rows.stop - rows.start)
            projecting.project(own, chosen, self.coded, self._totals(), points[rows])

        run_blocks(run, len(X), self.axes.size / 120, tile.BATCH)
        coded.true_squares[coded.errors == np.inf] = np.inf
        return Projected(points, coded.true_squares)

    def _totals(self) -> Array:
        return np.empty((tile.BATCH, self.coded.panels[:, 0].size), np.float32)

    def projector(self) -> projecting.Projector:
        first, point = np.zeros(1, np.int64), np.empty((1, len(self.axes)), np.float32)
        encoder = _encoder(self.measure, self.screen)
        return projecting.Projector(encoder, self.coded, first, self._totals(), point)

    def for_probes(self, measure: Measure) -> Projection:
        """Moving the rows keeps the order of their inner products, but moving a probe does not."""
        if measure is not screening.INNER_PRODUCT:
            return self
        return Projection(measure, np.zeros_like(self.origin), self.scale, self.axes)


def _encoder(measure: Measure, screen: Screen) -> projecting.Encoder:
    scratch = screening.encoding_scratch(len(screen.centre))
    return projecting.Encoder(
        measure.metric, screen, scratch, screening.allocate_codes(measure, screen, 1)
    )


def point_encoder(width: int) -> projecting.Encoder:
    """Return what codes one point as `byte_codes` does, unsigned."""
    return _encoder(screening.EUCLIDEAN, _byte_screen(width, False))


def outside_counted(coded_squares: Array, projected_squares: Array, squares: Array) -> Array:
    """Add to the squares of coded points a share of what the projection left out."""
    outside = np.maximum(squares - projected_squares, 0)
    return np.minimum(coded_squares + _OUTSIDE_SHARE * outside, 1e35)


def _frame_of(flat: Flat) -> Screen:
    is_product = flat.measure is screening.INNER_PRODUCT
    screen = screening.float_screen(screening.EUCLIDEAN, flat.X) if is_product else flat.screen
    return frame(screen.centre, screen.scale)


def at_random(flat: Flat, count: int, rng: np.random.Generator) -> Projection:
    """Project on random directions, orthogonal for as long as the columns allow."""
    screen, width = _frame_of(flat), flat.X.shape[1]
    with blas.one_thread():
        frames = np.linalg.qr(rng.normal(size=(-(-count // width), width, min(width, count))))[0]
    axes = frames.transpose(0, 2, 1).reshape(-1, width)[:count].astype(np.float32, "C")
    return Projection(flat.measure, screen.centre, screen.scale, axes)


class MainAxes:
    """The principal axes of some rows.

    The first `count` of them tell the given pairs of near rows apart, and of those the first `head`
    hold most of the variance. Projections mix the axes by rotations, so that they are coded evenly.
    """

    def __init__(self, flat: Flat, sample: Array, pairs: tuple[Array, Array]) -> None:
        self.measure, self.screen = flat.measure, _frame_of(flat)
        rows, first, second = (
            screening.encode_rows(flat.measure, self.screen, flat.X[which]).codes
            for which in (sample, *pairs)
        )
        rows, differences = _without_outliers(rows), _without_outliers(first - second)
        wanted = _KEPT_SHARE * np.square(differences).sum(dtype=np.float64)
        axes: list[Array] = []
        energies: list[float] = []
        variances: list[float] = []
        with blas.one_thread():
            for values, vectors in _eigenpairs(rows.T @ rows):
                axes.append(vectors.T.astype(np.float32))
                variances.extend(values)
                energies.extend(np.square(krylov.combined(differences, vectors)).sum(axis=0))
                if np.sum(energies, dtype=np.float64) >= wanted:
                    break
        self.axes, self.count = np.vstack(axes), _enough(energies, wanted)
        variances = variances[: self.count]
        self.head = _enough(variances, _HEAD_SHARE * sum(variances))

    def head_and_rest(self, count: int, rng: np.random.Generator) -> Projection:
        parts = np.split(self.axes[:count], [self.head])
        return self._projection([_mixed(part, len(part), rng) for part in parts if len(part)])

    def spread_over(self, width: int, rng: np.random.Generator) -> Projection:
        """With more coordinates than axes, their rounding errors average out."""
        return self._projection([_mixed(self.axes[:width], width, rng)])

    def _projection(self, parts: list[Array]) -> Projection:
        axes = np.vstack(parts, dtype=np.float32)
        return Projection(self.measure, self.screen.centre, self.screen.scale, axes)


def _mixed(axes: Array, count: int, rng: np.random.Generator) -> Array:
    with blas.one_thread():
        return np.linalg.qr(rng.normal(size=(count, len(axes))))[0] @ axes


def _eigenpairs(scatter: Array) -> Iterator[tuple[Array, Array]]:
    """Yield eigenvalues and their vectors, the largest first, some at a time.

    All of them would take time in the cube of the width. So a wide matrix gives blocks, each by
    power steps outside the span of those before. They are orthonormal, and roughly the true ones.
    """
    width, rng = len(scatter), np.random.default_rng(0)
    if width <= _MOST_EXACT_COLUMNS:
        values, vectors = np.linalg.eigh(scatter.astype(np.float64))
        yield values[::-1], vectors[:, ::-1]
        return
    found, floor = np.empty((width, 0)), 1e-7 * (scatter.trace(dtype=np.float64) or 1)

    def multiply(block: Array) -> Array:
        images = krylov.combined(scatter, block) + floor * block  # the floor keeps the rank
        return krylov.outside(images, found)

    for part in slices(0, width, _AXES_BLOCK):
        start = krylov.outside(rng.normal(size=(width, part.stop - part.start)), found)
        span = krylov.dominant_span(multiply, start, _POWER_STEPS)
        values, vectors = np.linalg.eigh(krylov.inner(span, krylov.combined(scatter, span)))
        yield values[::-1], (span := krylov.combined(span, vectors[:, ::-1]))
        found = np.hstack([found, span])


def _enough(energies: list[float], wanted: float) -> int:
    """Return the number of first energies that add up to so much, in whole vectors."""
    totals, step = np.cumsum(energies, dtype=np.float64), MOST_LANES // 2
    return min((int(totals.searchsorted(wanted)) // step + 1) * step, len(totals))


def _without_outliers(rows: Array) -> Array:
    """Shorten the longest tenth of the rows, so that a few cannot decide the axes."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    cap = np.quantile(norms[norms > 0], 0.9) if norms.any() else 1.0
    return rows * (cap / np.maximum(norms, cap)).astype(np.float32)[:, None]
