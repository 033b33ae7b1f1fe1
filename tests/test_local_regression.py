"""Locally weighted regression, against one weighted least-squares fit for each query."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastml.linear_model import LocallyWeightedRegression


def naive(X, y, weights, query, tau):
    root = np.sqrt(weights * np.exp(-((X - query) ** 2).sum(1) / (2 * tau**2)))
    return np.linalg.lstsq(np.c_[root, (X - query) * root[:, None]], (y.T * root).T)[0][0]


@pytest.mark.kernels
@given(
    st.sampled_from([(20, 1, 0.5), (700, 1, 0.02), (900, 3, 0.15), (300, 11, 1.0)]),
    st.sampled_from([0, 1e9]),
)
def test_each_query_gets_its_own_weighted_fit(case, offset):
    (n, d, tau), rng = case, np.random.default_rng(0)
    X, Q, weights = rng.random((n, d)) + offset, rng.random((9, d)) + offset, rng.integers(0, 3, n)
    Y = np.c_[np.sin(5 * X[:, 0]), rng.normal(size=n)]
    got = LocallyWeightedRegression(tau).fit(X, Y, weights).predict(Q)
    assert_allclose(got, [naive(X, Y, weights, query, tau) for query in Q], atol=1e-6)


@pytest.mark.parametrize("levels", [None, 15])
def test_the_default_bandwidth_has_the_least_leave_one_out_error(levels, rng):
    x = rng.integers(0, levels, 120) / levels if levels else rng.random(120)
    X, y = x[:, None], (3 * np.sin(9 * x) + rng.normal(size=120)).round()

    def error(tau):
        return sum((naive(X, y, np.arange(120) != i, X[i], tau) - y[i]) ** 2 for i in range(120))

    tau = LocallyWeightedRegression().fit(X, y).bandwidth_
    assert error(tau) <= 1.002 * min(map(error, np.geomspace(0.02, 1, 25)))


def test_copies_of_rows_do_not_narrow_the_bandwidth(rng):
    X = rng.random((100, 1))
    y = np.sin(9 * X[:, 0]) + rng.normal(0, 0.3, 100)
    plain, copied = (LocallyWeightedRegression().fit(X.repeat(k, 0), y.repeat(k)) for k in (1, 50))
    assert copied.bandwidth_ == pytest.approx(plain.bandwidth_)


@pytest.mark.parametrize("distance", [0.3, 1, 10, 1e6, 1e100])
def test_far_from_the_rows(distance, rng):
    X, Q = rng.random((200, 2)), np.array([[1 + distance, 0.5], [-distance, -distance]])
    model = LocallyWeightedRegression(0.05)
    assert_allclose(model.fit(X, X @ [2, 3] + 1).predict(Q), Q @ [2, 3] + 1, 1e-6)
    assert abs(model.fit(X, rng.normal(size=200)).predict(Q)).max() < 30 + distance


def test_tied_rows():
    X, y = (
        np.repeat([[0.0, 5], [1, 5], [2, 5]], 4, 0),
        np.tile([0.0, 1, 2, 3], 3) + np.repeat([0, 10, 0], 4),
    )
    got = LocallyWeightedRegression(1e-3).fit(X, y).predict([[0, 5], [1, 5], [1.2, 9]])
    assert_allclose(got, [1.5, 11.5, 11.5])
    assert_allclose(LocallyWeightedRegression().fit(X[:4], y[:4]).predict([[0, 5], [7, 7]]), 1.5)


def test_the_default_bandwidth_is_found_when_one_column_sets_the_distances(rng):
    X = rng.normal(size=(800, 4))
    truth = X @ [1, -1, 0.5, 0] + np.sin(2 * X[:, 0])
    X[:, 0] *= 1e6
    model = LocallyWeightedRegression().fit(X[:400], truth[:400] + rng.normal(0, 0.5, 400))
    assert np.median(abs(model.predict(X[400:]) - truth[400:])) < 0.15
