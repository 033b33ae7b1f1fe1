"""Prepare rows and probes for the tile."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels import bounds, codes, distances, terms
from fastml._kernels.codes import Coded, Screen
from fastml._kernels.distances import Metric
from fastml._runtime import target
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import MOST_LANES, lanes_of

# With fewer columns, bytes save less time than their looser bounds cost.
BYTES_FROM_COLUMNS = 12
# Bytes give way to float32 once this share of the pairs is re-scored in vain.
MOST_WASTE = 0.04
_SAMPLE_ROWS = 256


class Measure(NamedTuple):
    """A metric over dense rows, and how to screen for it."""

    metric: Metric
    bound: Callable[[float, float], bounds.Bound] | None  # None if it cannot be screened
    coder: codes.Coder = codes.Coder(terms.PRODUCT)
    probe_dtype: Any = np.float64

    @property
    def has_products(self) -> bool:
        return self.bound is not None and type(self.coder.term) is terms.Term

    def wants_bytes(self, n_columns: int) -> bool:
        is_wide = n_columns >= BYTES_FROM_COLUMNS
        return self.has_products and is_wide and target.current().has_fast_bytes


def _summing(term: terms.Term, coder: Callable[..., codes.Coder] = codes.Coder) -> Measure:
    return Measure(Metric(term), bounds.Bound, coder(term))


EUCLIDEAN = Measure(distances.Euclidean(terms.SQUARE), bounds.Ball)
COSINE = Measure(distances.Cosine(terms.PRODUCT), bounds.Ball)
INNER_PRODUCT = Measure(distances.InnerProduct(terms.PRODUCT), bounds.Halfspace)
MANHATTAN = _summing(terms.Absolute())
CHEBYSHEV = _summing(terms.Largest())
HAMMING = _summing(terms.Mismatch(), codes.RawCoder)
PACKED_HAMMING = Measure(
    distances.PackedHamming(terms.BitMismatch()),
    bounds.Bound,
    codes.RawCoder(terms.BitMismatch()),
    np.int32,
)
NAN_EUCLIDEAN = Measure(
    distances.NanEuclidean(terms.SquareIfPresent()),
    bounds.Bound,
    codes.GapCoder(terms.SquareIfPresent()),
)


def minkowski(p: float, keeps_root: bool) -> Measure:
    term = terms.LargePower if keeps_root else terms.Power
    return Measure(Metric(term(float(p))), None)


def float_screen(measure: Measure, X: Array) -> Screen:
    """Return a float32 screen for rows like these. They affect only how much it rules out."""
    assert measure.bound is not None
    n_columns = X.shape[1]
    slack = (n_columns + 32) * 2.0**-23
    bound = measure.bound(slack, slack)
    least_error = 1e-12  # covers underflow
    if isinstance(measure.coder, codes.RawCoder):
        return Screen(measure.coder, bound, np.zeros(n_columns), 1.0, least_error)

    sample = X[:: -(-len(X) // _SAMPLE_ROWS)].astype(np.float64)
    is_cosine = isinstance(measure.metric, distances.Cosine)
    if is_cosine:
        sample /= np.maximum(np.linalg.norm(sample, axis=1, keepdims=True), 1e-300)
    is_centred = measure.bound is not bounds.Halfspace
    centre = trimmed_mean(sample) if is_centred else np.zeros(n_columns)
    spreads = np.sort(np.fmax.reduce(np.abs(sample - centre), axis=1, initial=0))
    spread = spreads[len(spreads) // 2] or spreads[-1] or 1.0
    scale = float(1 / max(spread, 1e-150))
    if is_cosine:
        least_error += (n_columns + 8) * 2.0**-52 * scale  # covers making unit vectors
    return Screen(measure.coder, bound, centre, scale, least_error)


def trimmed_mean(sample: Array) -> Array:
    cut = len(sample) // 20
    kept = np.sort(sample, axis=0)[cut : len(sample) - cut]
    present = kept == kept
    return kept.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)


def byte_screen(screen: Screen, portable: bool = False) -> Screen:
    """Return the screen that codes the same rows as bytes. Portable codes suit every target."""
    if portable or target.current().sums_bytes_in_pairs:
        # Rounding adds at most 4 to the norm of 64 codes.
        coder = codes.ByteCoder(terms.PORTABLE_BYTES, 128, 127.0, 176.0)
    else:
        coder = codes.ByteCoder(terms.ByteProduct(), 128, 127.0)
    return screen._replace(coder=coder, bound=screen.bound._replace(typical_error=0.012))


def allocate_codes(measure: Measure, screen: Screen, n_rows: int) -> Coded:
    depth = len(screen.centre)
    dtype: Any = np.int32 if measure.probe_dtype is np.int32 else np.float32
    if isinstance(screen.coder, codes.ByteCoder):
        depth, dtype = -(-depth // 4), np.int32
    return Coded(np.empty((n_rows, depth), dtype), *np.empty((4, n_rows), np.float32))


def part_of(coded: Coded, rows: slice) -> Coded:
    return Coded(*(array[rows] for array in coded))


def encoding_scratch(n_columns: int) -> codes.Scratch:
    shape = codes.STAGE_ROWS, -(-n_columns // MOST_LANES) * MOST_LANES
    as_bytes = np.zeros(shape, np.uint8)
    return codes.Scratch(aligned_zeros(shape, np.float32), as_bytes, as_bytes.view(np.int32))


def encode_rows(measure: Measure, screen: Screen, X: Array) -> Coded:
    coded = allocate_codes(measure, screen, len(X))

    def run(rows: slice) -> None:
        scratch = encoding_scratch(X.shape[1])
        codes.encode(measure.metric, screen, X[rows], scratch, part_of(coded, rows))

    run_blocks(run, len(X), 20 + X.shape[1] / 2)
    return coded


def for_probes(screen: Screen) -> Screen:
    """Return the screen that codes the other side of each pair."""
    if not isinstance(screen.coder, codes.ByteCoder):
        return screen
    largest = 63.0 if screen.coder.largest_norm < np.inf else 127.0
    return screen._replace(coder=screen.coder._replace(zero=0, largest=largest))


def pack_panels(probes: Array, lanes: int = 0) -> Array:
    """Lay probes out as panels[p, column, lane], padded with zeros."""
    (count, depth), lanes = probes.shape, lanes or lanes_of(probes.dtype)
    whole, rest = divmod(count, lanes)
    panels = aligned_zeros((whole + bool(rest), depth, lanes), probes.dtype)
    panels[:whole] = probes[: whole * lanes].reshape(whole, lanes, depth).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = probes[whole * lanes :].T
    return panels
