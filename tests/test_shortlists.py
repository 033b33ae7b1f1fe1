"""The parts of approximate search that are exact, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastml._drivers import signature_scan
from fastml._drivers.approximate import empty_shortlist
from fastml._kernels import shortlist
from fastml._kernels.collect import NO_ROW, Visibility
from fastml._kernels.hash_tables import Probes, Tables
from fastml._runtime.kernel import kernel

pytestmark = pytest.mark.kernels
SEEDS = st.integers(0, 2**32 - 1)


@kernel
def offer_all(best, rows, scores):
    for row in rows:
        best.offer(0, row, scores[row])


def rows_of(keys, depth, n_rows):
    rows = np.empty((len(keys), depth), np.int64)
    shortlist.rows_of(keys, n_rows, rows)
    return rows


@given(SEEDS, st.integers(1, 150), st.integers(1, 600))
def test_a_shortlist_keeps_the_least_rows_once_each(seed, depth, count):
    rng = np.random.default_rng(seed)
    scores, offered = rng.permutation(300).astype(np.float32) - 100, rng.integers(300, size=count)
    best = empty_shortlist(1, depth)
    offer_all(best, offered, scores)
    wanted = sorted(set(offered), key=scores.__getitem__) + [NO_ROW] * depth
    assert_array_equal(rows_of(best.keys, depth, 300)[0], wanted[:depth])


@given(SEEDS, st.sampled_from([1, 1024, 5000]), st.integers(1, 90), st.sampled_from([0, 0.1, 2]))
def test_the_scan_of_bit_planes_finds_the_least_estimates(seed, n_rows, depth, spread):
    rng = np.random.default_rng(seed)
    density = rng.choice([0, 0.02, 0.5, 0.5, 0.98, 1], (n_rows + 6, 1))
    flags = rng.random((n_rows + 6, 512)) < density
    words = np.packbits(flags, axis=1).view(np.int64)
    norms = np.exp(spread * rng.normal(size=n_rows + 6)).astype(np.float32)
    cosines = (-2 * np.cos(np.linspace(0, np.pi, 513))).astype(np.float32)
    is_shown = rng.random(n_rows) < 0.8

    planes = signature_scan.make_planes(Tables(words[6:], norms[6:], None, None), rng)
    shown, probes = (
        Visibility(is_shown.astype(np.uint32), 0),
        Probes(words[:6], None, norms[:6], None),
    )
    keys = signature_scan.best_keys(planes, shown, probes, cosines, depth)
    for p, rows in enumerate(rows_of(keys, depth, n_rows)):
        scores = norms[6:] * (norms[6:] + norms[p] * cosines[(flags[6:] != flags[p]).sum(1)])
        rows = rows[rows != NO_ROW]
        assert is_shown[rows].all() and len(set(rows)) == len(rows)
        assert_allclose(scores[rows], np.sort(scores[is_shown])[:depth], 1e-5, 1e-6)
