"""A map from dense rows to well-mixed coordinates that keeps near rows near."""

from __future__ import annotations  # or np.random would be imported at once

import functools
from typing import NamedTuple, Self

import numpy as np

from fastml._drivers import screening
from fastml._drivers.approximate import check_arrays
from fastml._drivers.flat import Flat
from fastml._drivers.screening import Measure
from fastml._kernels import codes, tile
from fastml._kernels.bounds import Bound
from fastml._kernels.codes import Coded, Coder, Screen
from fastml._kernels.terms import PRODUCT
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import MOST_LANES

# The axes that are kept hold this share of the squared differences between neighbours.
_KEPT_SHARE = 0.8
# The first of them, which hold this share of their variance, are enough to choose lists by.
_HEAD_SHARE = 0.9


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
        self.panels, self.steps = screening.pack_panels(coded.codes), coded.steps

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
        width = len(self.panels) * self.panels.shape[2]

        def run(rows: slice) -> None:
            own, totals = screening.part_of(coded, rows), np.empty((tile.BATCH, width), np.float32)
            chosen = np.arange(rows.stop - rows.start)
            codes.project(own, chosen, self.panels, self.steps, totals, points[rows])

        run_blocks(run, len(X), self.axes.size / 120, tile.BATCH)
        coded.true_squares[coded.errors == np.inf] = np.inf
        return Projected(points, coded.true_squares)


def _products(rows: Array, panels: Array) -> Array:
    """Multiply float32 rows by probes. Unlike BLAS, this gives the same bits on any threads."""
    width = len(panels) * panels.shape[2]
    out = aligned_zeros((len(rows) + tile.TILE_ROWS, width), np.float32)

    def run(block: slice) -> None:
        tile.fill_totals(
            PRODUCT, rows, np.arange(block.start, block.stop), panels, out[block.start :]
        )

    run_blocks(run, len(rows), width * rows.shape[1] / 40, tile.BATCH)
    return out[: len(rows)]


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


def on_main_axes(
    flat: Flat, sample: Array, pairs: tuple[Array, Array], rng: np.random.Generator
) -> tuple[Projection, int]:
    """Project on enough principal axes of some rows to tell these pairs of near rows apart.

    Also return the number of axes in the head, which hold most of the variance.
    """
    screen = _frame_of(flat)
    rows, first, second = (
        screening.encode_rows(flat.measure, screen, flat.X[which]).codes
        for which in (sample, *pairs)
    )
    axes, head = _main_axes(rows, first - second, rng)
    return Projection(flat.measure, screen.centre, screen.scale, axes), head


def _main_axes(sample: Array, differences: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """The head and the rest are each mixed by a rotation, so that bytes code them evenly."""
    columns = np.ascontiguousarray(_without_outliers(sample).T)
    scatter = _products(columns, screening.pack_panels(columns))[:, : len(columns)]
    with blas.one_thread():
        variances, axes = (part.T[::-1] for part in np.linalg.eigh(scatter.astype(np.float64)))
        axes = axes.astype(np.float32)
        count = _enough(np.square(_without_outliers(differences) @ axes.T).sum(0), _KEPT_SHARE)
        head = _enough(variances[:count], _HEAD_SHARE)
        parts = [part for part in (axes[:head], axes[head:count]) if len(part)]
        mixed = [np.linalg.qr(rng.normal(size=(len(part),) * 2))[0] @ part for part in parts]
    return np.vstack(mixed, dtype=np.float32), head


def _enough(energies: Array, share: float) -> int:
    """Return the number of first energies that hold a share of all, in whole vectors."""
    totals, step = np.cumsum(energies), MOST_LANES // 2
    return min((int(totals.searchsorted(share * totals[-1])) // step + 1) * step, len(totals))


def _without_outliers(rows: Array) -> Array:
    """Shorten the longest tenth of the rows, so that a few cannot decide the axes."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    cap = np.quantile(norms[norms > 0], 0.9) if norms.any() else 1.0
    return rows * (cap / np.maximum(norms, cap)).astype(np.float32)[:, None]
