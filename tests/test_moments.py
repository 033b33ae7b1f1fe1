"""Moments and the linear predictor, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastml._core.targets import class_weights, encode_labels
from fastml._drivers import linear
from fastml._drivers.moments import column_moments, moments


def naive_moments(X, weights, groups):
    X = X.astype(np.longdouble)
    own = [groups == group for group in range(groups.max() + 1)]
    means = np.array([np.average(X[rows], 0, weights[rows]) for rows in own])
    centred = (X - means[groups]).astype(float)
    return means.astype(float), (centred.T * weights) @ centred


def assert_scatter(got, wanted, tolerance):
    scale = np.sqrt(wanted.diagonal())
    assert (abs(got - wanted) <= tolerance * np.outer(scale, scale)).all()


@pytest.mark.kernels
@pytest.mark.parametrize("width", [1, 7, 16, 51, 330])
@pytest.mark.parametrize("filling", [None, 0.05, 0.5])
def test_moments_of_groups_with_weights_extra_columns_and_an_offset(width, filling, rng):
    X = rng.normal(size=(1500, width)) * (rng.random((1500, width)) < (filling or 1))
    X[:, 0] = 1e9 + rng.normal(size=1500)
    Y, weights, groups = (
        rng.normal(5, 1, (1500, 2)),
        rng.integers(0, 3, 1500) * 1.0,
        np.arange(1500) % 3,
    )
    given = sp.csr_array(X) if filling else X
    found = moments(given, weights, groups=groups, n_groups=3, extra=Y)
    means, scatter = naive_moments(np.c_[X, Y], weights, groups)
    assert_allclose(found.means, means, 1e-12, 1e-14)
    assert_scatter(found.scatter, scatter, 1e-9)
    columns = column_moments(given, weights)
    assert_allclose(
        columns.variances, naive_moments(X, weights, 0 * groups)[1].diagonal() / weights.sum(), 1e-9
    )


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_float32_products(unit, rng):
    X = ((rng.normal(size=(5000, 40)) + 1e4) * unit).astype(np.float32)
    wanted = naive_moments(X, np.ones(5000), np.zeros(5000, int))[1]
    assert_scatter(moments(X, single=True).scatter, wanted, 1e-6)


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_a_constant_column_has_no_scatter(wrap, rng):
    X, weights = np.c_[np.full(999, 0.1), rng.normal(size=999)], rng.random(999)
    X[0], weights[0] = 1e30, 0
    assert not moments(wrap(X), weights).scatter[0].any()
    assert column_moments(wrap(X), weights).variances[0] == 0


@given(st.integers(1, 59), st.sampled_from([0, 1e9]))
def test_merged_parts_give_the_whole(cut, offset):
    X = np.random.default_rng(cut).normal(size=(60, 3)) + offset
    groups = np.arange(60) // 20
    first, second, whole = (
        moments(X[rows], groups=groups[rows], n_groups=3)
        for rows in (slice(cut), slice(cut, 60), slice(60))
    )
    assert_scatter(first.merge(second).scatter, whole.scatter, 1e-13)
    assert_allclose(first.merge(second).means, whole.means, 1e-15, 1e-15)


@pytest.mark.kernels
@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(1, 9, 4), (300, 5, 1), (301, 150, 2), (301, 21, 19)])
def test_products_with_a_matrix_and_its_transpose(shape, wrap, rng):
    n, d, k = shape
    X, coef, factors = rng.normal(size=(n, d)), rng.normal(size=(k, d)), rng.normal(size=(n, k))
    centre, intercept = rng.normal(size=d), rng.normal(size=k)
    got = linear.scores(wrap(X), coef, intercept, centre=centre)
    assert_allclose(got, (X - centre) @ coef.T + intercept, atol=1e-12)
    got = linear.weighted_sums(wrap(X), slice(0, n), factors, np.zeros(d))
    assert_allclose(got, factors.T @ X, atol=1e-12)


def test_coefficients_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="shape"):
        linear.scores(np.eye(3), np.ones((1, 2)))


@pytest.mark.kernels
def test_probabilities(rng):
    scores = rng.normal(size=(201, 5)) * rng.choice([1, 100], (201, 1))
    wanted = scipy.special.expit(np.outer(scores, [-1, 1]))
    assert_allclose(linear.sigmoid_pairs(scores.ravel()), wanted, 1e-14, 1e-300)
    assert_allclose(linear.log_softmax(scores), scipy.special.log_softmax(scores, 1), 1e-14, 1e-15)
    assert_allclose(linear.softmax(scores.copy()), scipy.special.softmax(scores, 1), 1e-14, 1e-300)


@pytest.mark.parametrize("labels", [np.int8([-128, -1, -128]), np.uint64([2**64 - 1, 2**64 - 9])])
def test_counted_labels_are_the_sorted_ones(labels):
    for got, wanted in zip(
        encode_labels(labels), np.unique(labels, return_inverse=True), strict=True
    ):
        assert_array_equal(got, wanted)


def test_class_weights():
    known = np.array(["a", "b", "c"]), np.array([0, 0, 1, 2]), np.array([1.0, 2, 1, 0])
    assert_allclose(class_weights("balanced", *known), [2 / 3, 2, 0])
    assert_allclose(class_weights({"b": 5}, *known), [1, 5, 1])
    for bad, message in ({"x": 1}, "not in class_weight"), ({"a": -1}, "negative"):
        with pytest.raises(ValueError, match=message):
            class_weights(bad, *known)
